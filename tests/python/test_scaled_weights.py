"""FP8 and MXFP4 weights in safetensors files, against transformers' own dequantisation of them."""

import json
import math
import shutil

import pytest
import tiny_models as tm
import torch
from test_check import assert_complete, check
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, _dequantize_fp8_weight
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from variants import PROMPT, SCORED

WIDE = {"hidden_size": 192, "intermediate_size": 320, "head_dim": 32}  # the last block of 128 is ragged on both sides
EXPERTS = tm.QWEN3_MOE | WIDE | {"moe_intermediate_size": 192}
HYBRID = {"linear_value_head_dim": 32, "moe_intermediate_size": 320, "shared_expert_intermediate_size": 64}
PROJECTIONS = ("_proj", "_proj.weight", "in_proj_qkv.weight", "in_proj_z.weight", "in_proj_qkvz.weight")
BLOCKS = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
STATIC = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}
COMPRESSED = {"quant_method": "compressed-tensors", "format": "float-quantized", "transform_config": {}}
COMPRESSED_BLOCKS = COMPRESSED | {"config_groups": {"group_0": {"weights": {"block_structure": [128, 128]}}}}


def random_fp8(shape):
    """Every value but the two NaNs is equally likely."""
    bits = torch.randint(0, 127, shape) + 128 * torch.randint(0, 2, shape)
    return bits.to(torch.uint8).view(torch.float8_e4m3fn)


def fp8(block, ending="_scale_inv", dtype=torch.float32):
    """Replaces a matrix by random FP8 weights. `block` is None for one scale a matrix, or "row" for one a row."""

    def replace(name, shape):
        *experts, rows, columns = shape
        values = random_fp8(shape)
        if block is None:
            grid = [*experts, 1, 1] if experts else []
        else:
            grid = (
                [rows, 1] if block == "row" else [*experts, math.ceil(rows / block[0]), math.ceil(columns / block[1])]
            )
        scales = ((0.5 + torch.rand(grid)) / 100 / columns**0.5).to(dtype)
        stored = {name: values, name + ending: scales}
        if isinstance(block, tuple):  # only this function takes ragged blocks
            return stored, _dequantize_fp8_weight(values, scales, block, torch.float32)
        stored[name.removesuffix("weight") + "activation_scale"] = torch.tensor(0.01)
        return stored, Fp8Dequantize(None)._dequantize_one(values, scales, torch.float32)

    return replace


def mxfp4(name, shape):
    if "experts" not in name:
        return None
    experts, inputs, outputs = shape
    blocks = torch.randint(0, 256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
    scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
    return {name + "_blocks": blocks, name + "_scales": scales}, convert_moe_packed_tensors(
        blocks, scales, dtype=torch.float32
    )


# The family, its config, quantization_config, how a matrix is stored, and the format that it runs in.
CASES = {
    "qwen3": ("qwen3", WIDE, BLOCKS, fp8((128, 128)), "fp8"),
    "qwen3_moe": ("qwen3_moe", EXPERTS, BLOCKS, fp8((128, 128), dtype=torch.bfloat16), "fp8"),
    "qwen3_moe_joined": ("qwen3_moe", EXPERTS, BLOCKS, fp8((128, 128)), "fp8"),
    # Their gates are slices of FP8 matrices, and their small projections stay in floats.
    "qwen3_5": ("qwen3_5", tm.QWEN3_5 | WIDE | HYBRID, BLOCKS, fp8((128, 128)), "fp8"),
    "qwen3_next": ("qwen3_next", tm.QWEN3_NEXT | WIDE | HYBRID, BLOCKS, fp8((128, 128)), "fp8"),
    "experts_by_tensor_joined": ("qwen3_moe", EXPERTS, STATIC, fp8(None), "fp8"),
    "ministral3": (
        "mistral3",
        tm.MINISTRAL3 | WIDE | {"model_type": "ministral3"},
        STATIC,
        fp8(None, dtype=torch.bfloat16),
        "fp8",
    ),
    "compressed_by_row": ("llama", WIDE, COMPRESSED, fp8("row", "_scale", torch.float16), "fp8"),
    "compressed_by_block": ("llama", WIDE, COMPRESSED_BLOCKS, fp8((128, 128), "_scale"), "fp8"),
    "narrow_blocks": ("llama", {}, BLOCKS | {"weight_block_size": [16, 48]}, fp8((16, 48)), "f32"),
    "gpt_oss": (
        "gpt_oss",
        tm.GPT_OSS | {"hidden_size": 96, "intermediate_size": 160},
        {"quant_method": "mxfp4"},
        mxfp4,
        "mxfp4",
    ),
}


def save_pair(folder, case, **changes):
    """Saves a model with scaled weights, and the same model with those dequantised."""
    family, config, quantisation, replace, _ = CASES[case]
    plain = tm.save(
        folder / "plain", tm.build(family, **config | changes), save_original_format=not case.endswith("joined")
    )
    stored = {}
    torch.manual_seed(0)

    def dequantised(tensors):
        for name, tensor in tensors.items():
            is_projection = name.endswith(PROJECTIONS) and "vision" not in name
            pair = replace(name, tensor.shape) if is_projection else None
            entries, tensors[name] = pair or ({name: tensor}, tensor)
            stored.update(entries)
        return tensors

    tm.edit_tensors(plain, dequantised)
    scaled = shutil.copytree(plain, folder / "scaled")
    tm.edit_tensors(scaled, lambda _: stored)
    tm.edit_json(scaled / "config.json", quantization_config=quantisation)
    return scaled, plain


@pytest.mark.parametrize("case", CASES)
def test_no_weight_is_rounded(brinco, tmp_path, case):
    scaled, plain = save_pair(tmp_path, case)
    about = brinco.lines("inspect", scaled)[0]
    assert about["stored_format"] == about["run_format"] == CASES[case][-1]
    if about["run_format"] != "f32":
        assert about["weight_bytes"] < 1.1 * (scaled / "model.safetensors").stat().st_size

    def logprobs(folder, *flags):
        result = brinco.generate(folder, PROMPT[:40], *SCORED, *flags)
        return result, [result["prompt_logprobs"], result["logprobs"]]

    result, exact = logprobs(plain)
    assert tm.errors(tm.oracle(plain), result).max() < tm.TOLERANCE
    assert logprobs(scaled, "--quant", "f32")[1] == exact
    assert logprobs(scaled, "--quant", "q8_0")[1] == logprobs(plain, "--quant", "q8_0")[1]
    result, as_stored = logprobs(scaled)
    if case == "gpt_oss":  # what is left comes from 8-bit activations
        assert tm.errors(tm.oracle(plain), result).median() < 0.03
    else:
        assert as_stored == exact


@pytest.mark.parametrize("case", ["ministral3", "gpt_oss"])
def test_check_passes(brinco, tmp_path, case):
    scaled, _ = save_pair(tmp_path, case, max_position_embeddings=256)
    assert_complete(check(brinco, scaled, "-d", "self"))


def test_a_draft_in_mxfp4_is_not_converted(brinco, tmp_path):
    scaled, plain = save_pair(tmp_path, "gpt_oss")
    assert brinco.lines("inspect", plain, "-d", scaled)[0]["draft"]["run_format"] == "mxfp4"


GPT_OSS_20B = {"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32, "num_attention_heads": 64}
GPT_OSS_20B |= {"hidden_size": 2880, "intermediate_size": 2880, "vocab_size": 201088}
MINISTRAL_3B = {"model_type": "ministral3", "num_hidden_layers": 26, "num_attention_heads": 32, "vocab_size": 131072}
MINISTRAL_3B |= {"hidden_size": 3072, "intermediate_size": 9216, "tie_word_embeddings": True}


# Billions of parameters in each format, times its bits: all of them, then those that a token reads.
@pytest.mark.parametrize(
    ("config", "held", "read"),
    [
        (
            GPT_OSS_20B | {"quantization_config": {"quant_method": "mxfp4"}},
            19.11 * 4.25 + 1.80 * 16,
            2.39 * 4.25 + 1.22 * 16,
        ),
        (
            {"model_type": "mistral3", "text_config": MINISTRAL_3B, "quantization_config": STATIC},
            3.03 * 8.5 + 0.40 * 16,
            3.03 * 8.5 + 0.40 * 16,
        ),
    ],
)
def test_plan_sizes_scaled_weights_from_a_config(brinco, tmp_path, config, held, read):
    (tmp_path / "config.json").write_text(json.dumps(config))
    machine = ["--bandwidth", 100, "--compute", 100_000, "--memory", "100GB", "-t", 2]
    (plan,) = brinco.lines("plan", "-m", tmp_path, "--prompts", "-", "-n", 8, "--acceptance", 0.7, *machine, stdin="Hi")
    assert 0 < plan["plain"]["memory_bytes"] / 1e9 - held / 8 < 0.5  # the cache and the buffers
    assert plan["pass_ms"]["1"] == pytest.approx(read * 1e9 / 8 / 100e6, rel=0.03)


WEIGHT = "model.layers.0.mlp.up_proj.weight"
EXPERT = "model.layers.1.mlp.experts.down_proj"
FAULTS = [
    ("qwen3", WEIGHT + "_scale_inv", None, f"its scales, {WEIGHT}_scale_inv, are missing"),
    ("qwen3", WEIGHT + "_scale_inv", torch.ones(3, 5), "has shape [320, 192], which its scales of [3, 5] do not fit"),
    ("qwen3", WEIGHT + "_scale_inv", torch.ones(4, 2), "which its scales of [4, 2] do not fit"),
    ("qwen3", WEIGHT + "_scale_inv", torch.ones(0), "which its scales of [0] do not fit"),
    ("qwen3", WEIGHT + "_scale_inv", torch.full((3, 2), math.inf), f"{WEIGHT} has a scale of inf"),
    ("qwen3", WEIGHT + "_scale_inv", torch.ones(3, 2, dtype=torch.uint8), "_scale_inv has dtype U8"),
    ("qwen3", WEIGHT, torch.full((320, 192), math.nan).to(torch.float8_e4m3fn), "holds a value that is not a number"),
    ("qwen3", WEIGHT, torch.ones(320, 192).to(torch.float8_e5m2), "has dtype F8_E5M2"),
    ("gpt_oss", EXPERT + "_scales", None, f"{EXPERT}_scales is missing"),
    ("gpt_oss", EXPERT + "_scales", torch.ones(7, 96, 4, dtype=torch.uint8), "its scales of [7, 96, 4] do not fit"),
]


@pytest.mark.parametrize(("case", "name", "tensor", "named"), FAULTS)
def test_a_faulty_tensor_is_refused_by_name(brinco, tmp_path, case, name, tensor, named):
    scaled, _ = save_pair(tmp_path, case)
    tm.edit_tensors(scaled, lambda tensors: {k: v for k, v in (tensors | {name: tensor}).items() if v is not None})
    assert named in brinco.error("generate", "-m", scaled, "-p", "Hello", "-n", 1)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"format": "pack-quantized"}, 'quant_method "compressed-tensors" is not supported; fp8, mxfp4 and the float'),
        ({"transform_config": {"type": "hadamard"}}, "transform_config.type is not supported"),
    ],
)
def test_other_compressed_tensors_are_refused(brinco, tiny_copy, change, named):
    tm.edit_json(tiny_copy / "config.json", quantization_config=COMPRESSED | change)
    assert named in brinco.error("inspect", tiny_copy)
