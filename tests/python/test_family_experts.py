"""Granite and Qwen3 with experts against transformers."""

import tiny_models as tm
import torch
from variants import OLD_ROPE, ROUTING, WINDOW, FamilyTests, QuantisationTests, Variant, holding, in_attention, zero

MULTIPLIERS = {key: {key: 1.0} for key in tm.GRANITE if key != "tie_word_embeddings"}
VARIANTS = {
    "granite": Variant(
        "granite",
        tm.GRANITE,
        MULTIPLIERS | {"usual_scale": in_attention(scaling=12**-0.5)},
        ("rope_parameters",),
        OLD_ROPE,
    ),
    "granite_defaults_and_biases": Variant(
        "granite",
        {"attention_bias": True, "mlp_bias": True},
        {f"{part}_bias": zero(f"{part}_proj.bias") for part in ["q", "o", "down"]},
        drop=tuple(MULTIPLIERS),
    ),
    "granitemoe": Variant(
        "granitemoe",
        tm.GRANITE_MOE,
        MULTIPLIERS | ROUTING,
        ("rope_parameters",),
        OLD_ROPE,
        holding("input_linear.weight"),
    ),
    "granitemoe_new_layout": Variant(
        "granitemoe",
        tm.GRANITE_MOE | {"attention_bias": True},
        {"bias": zero("_proj.bias")},
        tensors=holding("experts.gate_up_proj"),
        published_layout=False,
    ),
    # As in Qwen3-30B-A3B and Qwen3-Coder, which also list a window that they do not use.
    "qwen3_moe": Variant(
        "qwen3_moe",
        tm.QWEN3_MOE,
        ROUTING
        | {"normalised": {"norm_topk_prob": False}, "window_switch": {"use_sliding_window": True}}
        | {f"{part}_norm": in_attention(**{f"{part}_norm": torch.nn.Identity()}) for part in "qk"},
        ("rope_parameters", "num_local_experts"),
        OLD_ROPE | {"num_experts": 7, "sliding_window": 20, "max_window_layers": 2},
        holding("experts.6.up_proj.weight"),
        torch.bfloat16,
    ),
    "qwen3_moe_new_layout": Variant(
        "qwen3_moe",
        tm.QWEN3_MOE | WINDOW | {"norm_topk_prob": False, "attention_bias": True},
        {"normalised": {"norm_topk_prob": True}, "edge": {"sliding_window": 21}, "bias": zero("_proj.bias")},
        tensors=holding("experts.gate_up_proj"),
        published_layout=False,
    ),
    "qwen3_moe_dense_layers": Variant(
        "qwen3_moe",
        tm.QWEN3_MOE | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [0, 3]},
        {"dense": zero("mlp.down_proj.weight"), "experts": zero("experts.down_proj")},
    ),
}


class TestExperts(FamilyTests, QuantisationTests):
    variants = VARIANTS
    quantised = ("granitemoe",)
    refused = (
        ("granite", {"logits_scaling": 0}, "logits_scaling must be from"),
        ("granitemoe", {"num_experts_per_tok": 8}, "num_experts_per_tok must be a whole number from 1 to 7"),
        ("granitemoe", {"num_local_experts": 6}, "router.layer.weight has shape [7, 72]"),
        ("qwen3_moe", {"num_experts": 2000}, "num_experts must be a whole number from 1 to 1024"),
        ("qwen3_moe", {"moe_intermediate_size": 40}, "experts.0.gate_proj.weight has shape [44, 72]"),
    )
