"""What the commands make of models with recurrent layers, and the GGUF files of such models."""

import json
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import tiny_models as tm
from gguf_files import File
from safetensors.numpy import load_file
from test_check import assert_complete, check
from test_gguf import answer
from test_llama_cpp import CHECKOUT, CONVERT, run
from variants import PROMPT, SCORED, TIED

QWEN3_5_9B = {
    "model_type": "qwen3_5",
    "text_config": {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 16, "vocab_size": 248320},
    "dtype": "bfloat16",
}
FAMILIES = {"qwen3_5": tm.QWEN3_5, "qwen3_next": tm.QWEN3_NEXT, "lfm2_moe": tm.LFM2_MOE}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: tm.save(tmp_path_factory.mktemp(name), tm.build(name, **FAMILIES[name])) for name in FAMILIES}


@pytest.mark.parametrize("family", FAMILIES)
def test_check_passes(brinco, folders, family):
    assert_complete(check(brinco, folders[family], "-d", "self"))


@pytest.mark.parametrize(("target", "draft"), [("qwen3_5", "qwen3_next"), ("qwen3_next", "lfm2_moe")])
def test_another_hybrid_drafts_and_changes_no_bit(brinco, folders, target, draft):
    flags = ["--logprobs", 3, "--ignore-eos", "-n", 40, "--temperature", 4, "--seed", 1]  # so hot that models agree
    plain = brinco.generate(folders[target], PROMPT, *flags, "--spec", "off")
    drafted = brinco.generate(folders[target], PROMPT, *flags, "-d", folders[draft], "--draft-tokens", 4)
    assert drafted["logprobs"] == plain["logprobs"]
    assert 0 < drafted["stats"]["accepted"] < drafted["stats"]["drafted"]


def test_inspect_counts_pages_for_attention_alone(brinco, folders):
    (found,) = brinco.lines("inspect", folders["qwen3_next"])
    assert found["kv_bytes_per_token"] == 2 * 2 * 32 * 2  # one layer's keys and values, in two padded heads of f16
    assert found["parameters"] == tm.oracle(folders["qwen3_next"]).num_parameters()


def test_the_curve_times_a_tree_with_its_commit(brinco, folders):
    (curve,) = brinco.lines("bench", "-m", folders["qwen3_5"], "--curve", "--rounds", 40)  # more than the cache holds
    assert curve["tree_ms"] > 0


def test_plan_measures_it(brinco, folders):
    flags = ["--prompts", "-", "-n", 8, "--ignore-eos", "-t", 1, "-d", "self", "--draft-quant", "q8_0"]
    (plan,) = brinco.lines("plan", "-m", folders["qwen3_5"], *flags, stdin="The hare")
    assert not plan["estimated"] and plan["candidates"][1]["acceptance"] > 0.5


def test_plan_sizes_it_from_its_config(brinco, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN3_5_9B))
    flags = ["--prompts", "-", "-n", 8, "--acceptance", 0.7, "--bandwidth", 100, "--compute", 1000, "--memory", "100GB"]
    (plan,) = brinco.lines("plan", "-m", tmp_path, *flags, stdin="Hi")
    weights, states, log = 2 * 8.954e9, 4 * 52.7e6, 208 * 1.4e6
    assert 0.2e9 < plan["plain"]["memory_bytes"] - (weights + states + log) < 0.45e9  # the pages and the buffers


@pytest.mark.slow
def test_random_file_for_benchmarks(brinco, tmp_path):
    script = Path(__file__).parents[2] / "benchmarks/random_gguf.py"
    subprocess.run([sys.executable, script, tmp_path, "--shapes", "tiny-hybrid"], check=True)
    result = brinco.generate(tmp_path, PROMPT, *SCORED)
    assert all(-6 < position["top"][0][1] < -2 for position in result["prompt_logprobs"])


# The converter accepts only the tokenizers that it knows by their hashes.
ANY_TOKENIZER = "from conversion.base import TextModel; TextModel.get_vocab_base_pre = lambda *_: 'gpt-2'"
# Rows are whole blocks of Q8_0, and value heads are not.
SIZES = {"vocab_size": 340, "hidden_size": 96, "intermediate_size": 64, "linear_value_head_dim": 48}
EXPERTS = {"moe_intermediate_size": 32}
CONVERTED = {
    "qwen3_5": ("qwen3_5", tm.QWEN3_5 | SIZES | TIED),
    "qwen3_5_moe": ("qwen3_5_moe", tm.QWEN3_5_MOE | SIZES | EXPERTS),
    "qwen3_next": ("qwen3_next", tm.QWEN3_NEXT | SIZES | EXPERTS),
    "lfm2": ("lfm2", tm.LFM2 | TIED),
    "lfm2_moe": ("lfm2_moe", tm.LFM2_MOE | TIED),
}


def with_mtp(tensors):
    """Adds a block for multi-token prediction, as the published checkpoints have it."""
    layer = {name.split("layers.3.")[1]: tensor for name, tensor in tensors.items() if "layers.3." in name}
    norm = layer["input_layernorm.weight"]
    added = {f"mtp.layers.0.{name}": tensor for name, tensor in layer.items()}
    added |= {f"mtp.{name}.weight": norm for name in ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]}
    added["mtp.fc.weight"] = norm.repeat(len(norm), 2)
    return tensors | {name: tensor.clone() for name, tensor in added.items()}


def read_file(path):
    reader = gguf.GGUFReader(path)
    keys = {name: field.contents() for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    return File(keys.pop("general.architecture"), keys, tensors)


@pytest.mark.slow
@pytest.mark.skipif(not CHECKOUT.name, reason="needs BRINCO_LLAMA_CPP")
class TestConvertedFiles:
    @pytest.fixture(scope="class")
    @classmethod
    def converted(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("converted")
        for name, (family, config) in CONVERTED.items():
            tm.save(folder / name, tm.build(family, **config))
            if family.startswith("qwen"):
                tm.edit_tensors(folder / name, with_mtp)
        jobs = [(folder / name, folder / f"{name}.gguf", "f32") for name in CONVERTED]
        jobs.append((folder / "qwen3_5", folder / "q8_0.gguf", "q8_0"))
        run(sys.executable, "-c", ANY_TOKENIZER + CONVERT, *(argument for job in jobs for argument in job))
        return folder

    @pytest.mark.parametrize("name", CONVERTED)
    def test_it_equals_transformers(self, brinco, converted, name):
        result = brinco.generate(converted / f"{name}.gguf", PROMPT, *SCORED)
        assert tm.errors(tm.oracle(converted / name), result).max() < tm.TOLERANCE

    def test_blocks_that_span_reordered_heads_keep_their_values(self, brinco, converted, tmp_path):
        stored = {tensor.name: tensor for tensor in gguf.GGUFReader(converted / "q8_0.gguf").tensors}
        assert stored["blk.0.ssm_out.weight"].tensor_type == gguf.GGMLQuantizationType.Q8_0
        values = {name: gguf.dequantize(tensor.data, tensor.tensor_type) for name, tensor in stored.items()}
        floats = read_file(converted / "qwen3_5.gguf").changed(tensors=values).write(tmp_path / "floats.gguf")
        assert answer(brinco, converted / "q8_0.gguf", "--quant", "f32") == answer(brinco, floats)

    def test_older_files_of_qwen3_5_give_the_same_bits(self, brinco, converted, tmp_path):
        file = read_file(converted / "qwen3_5.gguf")
        assert file.keys["qwen35.nextn_predict_layers"] == 1
        apart = {}
        for layer in ["blk.0.", "blk.1.", "blk.2."]:
            qkv, gate = np.split(file.tensors.pop(layer + "attn_qkv_gate.weight"), [-6 * 48])
            beta, alpha = np.split(file.tensors.pop(layer + "ssm_beta_alpha.weight"), 2)
            parts = {"attn_qkv": qkv, "attn_gate": gate, "ssm_beta": beta, "ssm_alpha": alpha}
            apart |= {f"{layer}{name}.weight": rows for name, rows in parts.items()}
        older = file.changed({"qwen35.attention.recurrent_layers": None}, apart).write(tmp_path / "older.gguf")
        assert answer(brinco, older) == answer(brinco, converted / "qwen3_5.gguf")

    def test_older_files_of_qwen3_next_give_the_same_bits(self, brinco, converted, tmp_path):
        file = read_file(converted / "qwen3_next.gguf")
        published = load_file(converted / "qwen3_next/model.safetensors")
        for layer in range(3):
            del file.tensors[f"blk.{layer}.attn_qkv.weight"], file.tensors[f"blk.{layer}.attn_gate.weight"]
            joined = published[f"model.layers.{layer}.linear_attn.in_proj_qkvz.weight"]
            file.tensors[f"blk.{layer}.ssm_in.weight"] = joined
        assert answer(brinco, file.write(tmp_path / "older.gguf")) == answer(brinco, converted / "qwen3_next.gguf")

    @pytest.mark.parametrize(
        ("name", "keys", "reason"),
        [
            ("qwen3_5", {"qwen35.ssm.group_count": None}, "qwen35.ssm.group_count is missing"),
            ("qwen3_5", {"qwen35.ssm.inner_size": 7}, "qwen35.ssm.inner_size over qwen35.ssm.time_step_rank must"),
            ("qwen3_5", {"qwen35.nextn_predict_layers": 5}, "nextn_predict_layers must be a whole number from 1 to 4"),
            ("qwen3_5", {"qwen35.nextn_predict_layers": None}, "tensor blk.4.nextn.eh_proj.weight is not supported"),
            ("qwen3_5", {"qwen35.attention.recurrent_layers": [True]}, "recurrent_layers must have an item for each"),
            ("lfm2", {"lfm2.attention.sliding_window": 8}, "lfm2.attention.sliding_window is 8"),
            ("lfm2_moe", {"lfm2moe.expert_gating_func": 1}, "lfm2moe.expert_gating_func is 1"),
        ],
    )
    def test_a_file_that_cannot_run_is_refused_by_name(self, brinco, converted, tmp_path, name, keys, reason):
        path = read_file(converted / f"{name}.gguf").changed(keys).write(tmp_path / "a.gguf")
        assert reason in brinco.error("inspect", path)
