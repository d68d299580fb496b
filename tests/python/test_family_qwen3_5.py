"""Qwen3.5 and Qwen3-Next against transformers."""

import tiny_models as tm
import torch
from variants import FULL, OLD_ROPE, ROUTING, TIED, FamilyTests, Variant, holding, in_modules, reversed_taps, zero

LINEAR = "linear_attention"


def no_norm_offset(model):
    for name, weight in model.named_parameters():
        if name.endswith("norm.weight") and "linear_attn" not in name:
            weight.data -= 1


def offset_gated_norm(model):
    for name, weight in model.named_parameters():
        if name.endswith("linear_attn.norm.weight"):
            weight.data += 1


def short_memory(model):
    """Changes only the heads that forget slowly."""
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.data.clamp_(min=-3)


def no_attention_gate(model):
    for name, weight in model.named_parameters():
        if name.endswith("q_proj.weight"):
            weight.data.view(-1, 2, model.config.head_dim, weight.shape[1])[:, 1] = 0


def whole_head_turned(model):
    model.model.rotary_emb.inv_freq = 500 ** -(torch.arange(0, 24, 2) / 24)


def with_mtp(tensors):
    assert any(name.startswith("model.visual.") for name in tensors)
    assert "model.language_model.norm.weight" in tensors
    return tensors | {"mtp.fc.weight": torch.zeros(72, 144)}


MIXERS = {
    "step_bias": zero("dt_bias"),
    "decay_rate": zero("A_log"),
    "long_memory": short_memory,
    "taps": reversed_taps("conv1d.weight"),
    "norm_offset": no_norm_offset,
    "gated_norm_has_no_offset": offset_gated_norm,
    "attention_gate": no_attention_gate,
    "q_norm": in_modules("self_attn", q_norm=torch.nn.Identity()),
    "k_norm": in_modules("self_attn", k_norm=torch.nn.Identity()),
    "partial_rope": whole_head_turned,
}
EXPERTS = ROUTING | {
    "shared_expert": zero("shared_expert.down_proj.weight"),
    "shared_gate": zero("shared_expert_gate.weight"),
}
# Keys of the published configs that transformers does not write.
PUBLISHED = {"attn_output_gate": True, "full_attention_interval": 4, "mlp_only_layers": [], "mtp_num_hidden_layers": 1}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


class TestQwen35(FamilyTests):
    variants = {
        "text": Variant(
            "qwen3_5_text",
            tm.QWEN3_5 | {"rms_norm_eps": 1e-3},
            MIXERS
            | {"strength": zero("in_proj_b.weight"), "step": zero("in_proj_a.weight")}
            | {"epsilon": {"rms_norm_eps": 1e-6}, "activation": {"hidden_act": "relu"}},
            spelling=PUBLISHED,
        ),
        # As in the 0.8B and 2B models: one value head for each key head, and a tied head.
        "small": Variant(
            "qwen3_5", tm.QWEN3_5 | TIED | {"linear_num_value_heads": 2}, tensors=with_mtp, dtype=torch.bfloat16
        ),
        "large": Variant("qwen3_5", tm.QWEN3_5 | {"linear_num_value_heads": 4}, tensors=with_mtp),
        "recurrent_last": Variant(
            "qwen3_5_text",
            tm.QWEN3_5 | {"layer_types": [FULL, LINEAR, FULL, LINEAR], "linear_conv_kernel_dim": 2},
        ),
        "yarn": Variant(
            "qwen3_5_text",
            tm.QWEN3_5 | {"rope_parameters": tm.QWEN3_5["rope_parameters"] | YARN},
            {"scaling": {"rope_parameters": tm.QWEN3_5["rope_parameters"]}},
        ),
        "moe_text": Variant("qwen3_5_moe_text", tm.QWEN3_5_MOE, EXPERTS, drop=("intermediate_size",)),
        "moe": Variant("qwen3_5_moe", tm.QWEN3_5_MOE, tensors=with_mtp),
        "moe_joined_experts": Variant(
            "qwen3_5_moe", tm.QWEN3_5_MOE, tensors=holding("experts.gate_up_proj"), published_layout=False
        ),
        "next": Variant(
            "qwen3_next",
            tm.QWEN3_NEXT,
            MIXERS
            | EXPERTS
            | {"strength_and_step": zero("in_proj_ba.weight"), "normalised": {"norm_topk_prob": False}},
            ("rope_parameters", "layer_types"),
            OLD_ROPE | {"partial_rotary_factor": 0.25, "full_attention_interval": 4},
            holding("experts.6.up_proj.weight"),
        ),
        "next_dense_layers": Variant(
            "qwen3_next",
            tm.QWEN3_NEXT | {"full_attention_interval": 2, "mlp_only_layers": [1], "norm_topk_prob": False},
            {"dense": zero("mlp.down_proj.weight"), "normalised": {"norm_topk_prob": True}},
            ("layer_types",),
            {"full_attention_interval": 2},
        ),
    }
    refused = (
        ("text", {"attention_bias": True}, "attention_bias is not supported"),
        ("text", {"attn_output_gate": False}, "attn_output_gate must be true"),
        ("text", {"output_gate_type": "sigmoid"}, 'output_gate_type "sigmoid" is not supported'),
        ("text", {"layer_types": [LINEAR] * 4}, "layer_types must have a layer with attention"),
        ("text", {"layer_types": [LINEAR, FULL]}, "layer_types.2 is missing"),
        ("text", {"layer_types": ["mamba", FULL] * 2}, 'layer_types.0 "mamba" is not supported'),
        ("text", {"linear_num_key_heads": 4}, "linear_num_key_heads must divide linear_num_value_heads"),
        ("text", {"linear_key_head_dim": 257}, "linear_key_head_dim must be a whole number from 1 to 256"),
        ("text", {"linear_conv_kernel_dim": 1}, "linear_conv_kernel_dim must be above 1"),
        ("text", {"linear_conv_kernel_dim": 3}, "conv1d.weight has shape [278, 1, 4]"),
        ("next", {"linear_value_head_dim": 32}, "in_proj_qkvz.weight has shape [500, 72]"),
    )
