"""What the commands make of models with experts. test_family_experts.py has their arithmetic."""

import json

import gguf
import numpy as np
import pytest
import tiny_models as tm
from gguf_files import Type, from_model
from test_check import assert_complete, check
from test_gguf import answer

QWEN3_30B = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "head_dim": 128,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 151936,
    "torch_dtype": "bfloat16",
}
WHOLE_BLOCKS = {"hidden_size": 96, "intermediate_size": 64}


@pytest.fixture(scope="module")
def model():
    return tm.build("granitemoe", **tm.GRANITE_MOE, **WHOLE_BLOCKS)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return tm.save(tmp_path_factory.mktemp("experts"), model)


def test_inspect_counts_the_parameters_that_a_token_uses(brinco, model, folder, tiny):
    (found,) = brinco.lines("inspect", folder)
    in_experts = sum(weight.numel() for weight in model.parameters() if weight.ndim == 3)
    assert (found["experts"], found["experts_per_token"], found["feed_forward"]) == (7, 3, 64)
    assert found["parameters"] == model.num_parameters()
    assert found["active_parameters"] == model.num_parameters() - in_experts // 7 * 4
    assert "experts" not in brinco.lines("inspect", tiny)[0]


def test_check_passes(brinco, folder):
    assert_complete(check(brinco, folder, "-d", "self"))


def test_plan_measures_it(brinco, folder):
    flags = ["--prompts", "-", "-n", 8, "--ignore-eos", "-t", 1, "-d", "self", "--draft-quant", "q8_0"]
    (plan,) = brinco.lines("plan", "-m", folder, *flags, stdin="The hare")
    assert not plan["estimated"] and plan["candidates"][1]["acceptance"] > 0.5


def test_plan_counts_the_experts_that_a_pass_touches(brinco, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN3_30B))
    hardware = ["--bandwidth", 100, "--compute", 100_000, "--memory", "100GB"]
    (plan,) = brinco.lines(
        "plan", "-m", tmp_path, "--prompts", "-", "-n", 8, "--acceptance", 0.7, *hardware, stdin="Hi"
    )
    assert plan["plain"]["memory_bytes"] == pytest.approx(2 * 30.5e9, rel=0.01)
    one, four, sixteen = (plan["pass_ms"][rows] for rows in ["1", "4", "16"])
    assert one == pytest.approx(2 * 3.04e9 / 100e6, rel=0.02)  # its 3.35 billion active parameters, less the embeddings
    assert 1.5 * one < four < 2.8 * one  # the latter if no two rows shared an expert
    assert four < sixteen < 2.5 * four


def test_every_layout_of_a_gguf_file_gives_the_same_bits(brinco, model, tmp_path):
    file = from_model(model)
    gate, up = (file.tensors[f"blk.0.ffn_{part}_exps.weight"] for part in ["gate", "up"])
    fused = {
        "blk.0.ffn_gate_up_exps.weight": np.concatenate([gate, up], 1),
        "blk.0.ffn_gate_exps.weight": None,
        "blk.0.ffn_up_exps.weight": None,
    }
    expected = answer(brinco, file.write(tmp_path / "apart.gguf"))
    assert answer(brinco, file.changed(tensors=fused).write(tmp_path / "fused.gguf")) == expected


def test_quant_leaves_the_router_in_floats_as_llama_cpp_does(brinco, model, folder, tmp_path):
    file = from_model(model)
    matrices = {name: values for name, values in file.tensors.items() if values.ndim > 1}
    blocks = {name: (gguf.quantize(values, Type.Q8_0), Type.Q8_0) for name, values in matrices.items()}
    but_routers = {name: tensor for name, tensor in blocks.items() if "ffn_gate_inp" not in name}
    expected = answer(brinco, folder, "--quant", "q8_0")
    assert answer(brinco, file.changed(tensors=but_routers).write(tmp_path / "a.gguf")) == expected
    assert answer(brinco, file.changed(tensors=blocks).write(tmp_path / "b.gguf")) != expected


@pytest.mark.parametrize(
    ("keys", "tensors", "reason"),
    [
        ({".expert_used_count": None}, {}, "granitemoe.expert_used_count is missing"),
        ({".expert_used_count": 8}, {}, "granitemoe.expert_used_count must be a whole number from 1 to 7"),
        ({".feed_forward_length": 32}, {}, "tensor blk.0.ffn_gate_exps.weight has shape [7, 64, 96], but"),
        ({".logit_scale": -1.0}, {}, "granitemoe.logit_scale must be from"),
        ({".rope.scaling.finetuned": False}, {}, "granitemoe.rope.scaling.finetuned is false"),
        ({}, {"blk.0.ffn_up_shexp.weight": np.zeros((4, 96), np.float32)}, "tensor blk.0.ffn_up_shexp.weight is not"),
    ],
)
def test_a_gguf_file_that_cannot_run_is_refused_by_name(brinco, model, tmp_path, keys, tensors, reason):
    path = from_model(model).changed(keys, tensors).write(tmp_path / "a.gguf")
    assert f"a.gguf: {reason}" in brinco.error("inspect", path)
