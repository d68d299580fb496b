"""What the commands make of Gemma 4, and its GGUF files. test_family_gemma4.py has its arithmetic."""

import json
import sys

import gemma4_models as g4
import pytest
import tiny_models as tm
import torch
import transformers
from test_check import assert_complete, check
from test_llama_cpp import CHECKOUT, CONVERT, run
from variants import SCORED

PROMPT = tm.random_ids(70)
REAL_E2B = {
    "model_type": "gemma4_text",
    "dtype": "bfloat16",
    "hidden_size": 1536,
    "intermediate_size": 6144,
    "num_hidden_layers": 35,
    "num_key_value_heads": 1,
    "layer_types": ([g4.SLIDING] * 4 + [g4.FULL]) * 7,
    "num_kv_shared_layers": 20,
    "use_double_wide_mlp": True,
}


@pytest.fixture(scope="module")
def model():
    return g4.build("gemma4_text", **g4.E2B)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return tm.save(tmp_path_factory.mktemp("gemma4"), model)


def test_inspect_counts_no_cache_for_layers_that_share(brinco, model, folder):
    (found,) = brinco.lines("inspect", folder)
    scalars = model.config.num_hidden_layers
    assert found["parameters"] == model.num_parameters() + scalars
    assert found["parameters"] - found["active_parameters"] == model.model.embed_tokens_per_layer.weight.numel()
    assert found["kv_bytes_per_token"] == 2 * 64 * 2  # one full layer's key and value, padded, in f16


def test_the_per_layer_table_is_converted_only_to_shrink_it(brinco, tmp_path):
    def table_bytes(*flags):
        small, large = (brinco.lines("inspect", folder, *flags)[0]["weight_bytes"] for folder in folders)
        return (large - small) / (320 * 64)  # the further rows, each padded to whole blocks

    folders = [
        tm.save(tmp_path / str(rows), g4.build("gemma4_text", **g4.E2B | {"vocab_size_per_layer_input": rows}).half())
        for rows in [352, 672]
    ]
    assert table_bytes() == table_bytes("--quant", "f32") == 2
    assert table_bytes("--quant", "q8_0") == 34 / 32


def test_plan_does_not_count_the_per_layer_table_as_read(brinco, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(REAL_E2B))
    with torch.device("meta"):
        real = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(tmp_path))
    multiplied = real.num_parameters() - real.model.embed_tokens_per_layer.weight.numel()
    flags = ["--prompts", "-", "-n", 8, "--acceptance", 0.7, "--bandwidth", 100, "--compute", 100_000]
    (plan,) = brinco.lines("plan", "-m", tmp_path, *flags, "--memory", "100GB", stdin="Hi")
    assert plan["plain"]["memory_bytes"] == pytest.approx(2 * real.num_parameters(), rel=0.05)
    assert plan["pass_ms"]["1"] == pytest.approx(2 * multiplied / 100e6, rel=0.02)


def test_check_passes(brinco, folder):
    assert_complete(check(brinco, folder, "-d", "self"))


@pytest.mark.slow
@pytest.mark.skipif(not CHECKOUT.name, reason="needs BRINCO_LLAMA_CPP")
class TestConverted:
    @pytest.fixture(scope="class")
    @classmethod
    def converted(cls, tmp_path_factory):
        def add_unused_keys(tensors):
            """Google's checkpoints have key and value tensors in the layers that share, too."""
            unused = {name: tensor for name, tensor in tensors.items() if ".2.self_attn." in name}
            return {name.replace(".2.", ".4."): tensor.clone() for name, tensor in unused.items()} | tensors

        root = tmp_path_factory.mktemp("converted")
        for name, (family, config) in g4.PUBLISHED.items():
            g4.build(family, **config).save_pretrained(root / name)
            g4.tokenizer().save_pretrained(root / name)
        tm.edit_tensors(root / "E4B", add_unused_keys)
        tm.edit_json(root / "12B/generation_config.json", suppress_tokens=list(range(3, 300)))
        jobs = [(root / name, root / f"{name}.gguf", "f32") for name in g4.PUBLISHED]
        run(sys.executable, "-c", CONVERT, *(word for job in jobs for word in job))
        return root

    @pytest.mark.parametrize("name", g4.PUBLISHED)
    def test_a_file_equals_its_folder(self, brinco, converted, name):
        file, folder = (brinco.generate(converted / path, PROMPT, *SCORED) for path in [f"{name}.gguf", name])
        assert all(file[key] == folder[key] for key in ["tokens", "logprobs", "prompt_logprobs"])
        assert tm.errors(tm.oracle(converted / name), file).max() < tm.TOLERANCE
        assert name != "12B" or not set(file["tokens"]) & set(range(3, 300))
