"""The program on an emulated GPU, and the GPU's benchmark on the CPU. The kernels are tested in tests/cuda."""

import importlib
import re
import sys
from pathlib import Path

import pytest
import tiny_models as tm
from test_gguf import quantised
from test_scaled_weights import save_pair

from server import Server

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
gpu_curve = importlib.import_module("gpu_curve")

OUTPUT = """peak bandwidth 2000 GB/s
cuda Some GPU, 15000 MB of weights, 500 MB of keys and values
bf16 at depth 4096, tokens:ms 1:10.000 2:10.000 4:10.000 6:10.000 8:11.000 16:13.000 128:80.000
bf16 at depth 0, tokens:ms 1:9.375 2:9.400 4:9.500 6:9.600 8:9.700 16:11.250 128:70.000
"""
CUDA = ["--device", "cuda", "-t", 1]
SHORT = [*CUDA, "-n", 8, "--ignore-eos", "--logprobs", 2]
PROMPT = tm.random_ids(12)


@pytest.fixture
def emulated(brinco, build_dir, monkeypatch):
    monkeypatch.setenv("BRINCO_EMULATED_MB", "1100")
    return type(brinco)(build_dir / "emulated_brinco")


def test_it_agrees_with_transformers_and_speculation_changes_nothing(emulated, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("BRINCO_CACHE", str(tmp_path))
    exact = [*SHORT, "--kv", "f32", "--prompt-logprobs"]
    plain = emulated.generate(tiny, PROMPT, *exact, "--spec", "off")
    assert tm.errors(tm.oracle(tiny), plain).max() < tm.TOLERANCE
    drafted = emulated.generate(tiny, PROMPT, *exact, "-d", tiny, "--draft-tokens", 3)
    assert drafted["stats"]["accepted"] > 0 and drafted["logprobs"] == plain["logprobs"]
    assert ["; cuda emulation; " in costs.read_text() for costs in tmp_path.iterdir()] == [True, True]


def test_too_little_memory_on_the_gpu_is_refused_with_the_figures(emulated, tiny):
    error = emulated.error("generate", "-m", tiny, "-p", "Hi", *SHORT, env={"BRINCO_EMULATED_MB": "900"})
    assert re.search(r"not enough memory on the GPU: \d\d MB is available, but the weights need \d+ MB", error)


def test_the_cache_leaves_half_of_what_is_free_unless_one_context_needs_it(emulated, roomy):
    def cache_tokens(*flags):
        with Server(emulated, roomy, "--device", "cuda", *flags, env={"BRINCO_EMULATED_MB": "1060"}) as server:
            return server.facts["cache_tokens"]

    room = cache_tokens()
    assert room < 2**19
    assert cache_tokens("--ctx", room // 4) == pytest.approx(room / 2, rel=0.05)


def test_plan_times_it_on_keys_that_were_never_computed(emulated, tiny):
    flags = ["-m", tiny, "--prompts", "-", "-n", 4, "--draft-quant", "q4_0", "-d", "self", *CUDA]
    (plan,) = emulated.lines("plan", *flags, stdin="The hare")
    assert {candidate["draft"] for candidate in plan["candidates"]} == {"none", "self"}


def test_k_quants_are_refused_unless_converted(emulated, tmp_path):
    file, _ = quantised("llama", hidden_size=256, intermediate_size=256, num_attention_heads=4, num_hidden_layers=1)
    command = ["generate", "-m", file.write(tmp_path / "a.gguf"), "--raw", "-p", "Hi", *CUDA, "-n", 1]
    assert re.search(r"is stored as i?q\d_\w+, which the CUDA backend cannot run.*--quant", emulated.error(*command))
    assert len(emulated.lines(*command, "--quant", "q8_0")[0]["tokens"]) == 1


def test_fp8_is_refused_unless_converted(emulated, tmp_path):
    scaled, _ = save_pair(tmp_path, "qwen3", num_hidden_layers=1)
    command = ["generate", "-m", scaled, "--raw", "-p", "Hi", *CUDA, "-n", 1]
    assert "is stored as fp8, which the CUDA backend cannot run" in emulated.error(*command)
    assert len(emulated.lines(*command, "--quant", "q8_0")[0]["tokens"]) == 1


def test_experts_are_refused_before_any_model_is_loaded(emulated, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("BRINCO_CACHE", str(tmp_path / "costs"))
    experts = tm.save(tmp_path / "experts", tm.build("granitemoe", **tm.GRANITE_MOE))
    for models in [["-m", experts], ["-m", tiny, "-d", experts]]:
        assert "the CUDA backend cannot run layers of experts" in emulated.error("generate", *models, "-p", "Hi", *CUDA)
    assert not (tmp_path / "costs").exists()  # a model is timed as soon as it is loaded


def test_a_build_without_cuda_says_how_to_get_it(brinco, build_dir):
    if "BRINCO_CUDA:BOOL=ON" in (build_dir / "CMakeCache.txt").read_text():
        pytest.skip("this build has CUDA")
    error = brinco.run("generate", "--device", "cuda", "-m", "none", "-p", "Hello", status=2).stderr
    assert "--device" in error and "cmake --preset cuda" in error


def test_the_share_of_bandwidth_counts_weights_and_context():
    measured = gpu_curve.parse(OUTPUT)
    empty, deep = measured.curves
    assert measured.device == "cuda Some GPU"
    assert gpu_curve.table_row(empty, measured.peak).endswith("| 11.25 | 70.00 | 1.20 | 1600 | 80% |")
    assert gpu_curve.table_row(deep, measured.peak).endswith("| 1.30 | 1550 | 78% |")
    assert gpu_curve.verdict(empty, 2000) == "One token at 75% of peak: met. 16 tokens within 1.15x of one: NOT met."
    assert "peak: NOT met" in gpu_curve.verdict(empty, 2200)


def test_the_curve_runs_on_the_cpu(build_dir, capsys):
    tiny = ["--shape", "tiny", "--device", "cpu", "--depth", "64", "--rounds", "1"]
    gpu_curve.main([str(build_dir / "shape_curve"), *tiny])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith(("| Br", "| Py"))]
    assert [row[0].split()[-1] for row in rows] == ["bf16", "tokens", "q8_0", "q4_0", "bf16"]
    assert all(float(cell) > 0 for row in rows for cell in row[1:9])
