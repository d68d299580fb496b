"""LFM2, with and without experts, against transformers."""

import tiny_models as tm
import torch
from variants import (
    FULL,
    OLD_ROPE,
    ROUTING,
    TIED,
    FamilyTests,
    Variant,
    holding,
    in_modules,
    no_norm_weights,
    reversed_taps,
    zero,
)


def swapped_gates(model):
    for name, weight in model.named_parameters():
        if name.endswith("in_proj.weight"):
            weight.data[:144] = weight.data[:144].roll(72, 0)


class TestLfm2(FamilyTests):
    variants = {
        # As in the 350M to 1.2B models, whose feed-forward is derived from block_ff_dim.
        "first_published": Variant(
            "lfm2",
            tm.LFM2 | TIED | {"norm_eps": 1e-2},
            {
                "taps": reversed_taps("conv.conv.weight"),
                "gates": swapped_gates,
                "norm_weights": no_norm_weights,
                "q_norm": in_modules("self_attn", q_layernorm=torch.nn.Identity()),
                "k_norm": in_modules("self_attn", k_layernorm=torch.nn.Identity()),
                "epsilon": {"norm_eps": 1e-5},
                "theta": {"rope_theta": 1e6},
            },
            ("layer_types", "intermediate_size", "rope_parameters", "tie_word_embeddings"),
            OLD_ROPE | {"full_attn_idxs": [1], "block_ff_dim": 100},
            dtype=torch.bfloat16,
        ),
        # As in the 2.6B model.
        "unadjusted": Variant(
            "lfm2",
            tm.LFM2 | TIED | {"block_auto_adjust_ff_dim": False},
            drop=("rope_parameters",),
            spelling={"tie_embedding": True, "tie_word_embeddings": False},
        ),
        "biases": Variant(
            "lfm2",
            tm.LFM2 | {"conv_bias": True, "conv_L_cache": 5, "block_ffn_dim_multiplier": 1.3},
            {part: zero(f"{part}.bias") for part in ["in_proj", "conv.conv", "out_proj"]},
        ),
        "moe": Variant(
            "lfm2_moe",
            tm.LFM2_MOE | TIED,
            ROUTING
            | {"router": zero("feed_forward.gate.weight"), "dense": zero("feed_forward.w2.weight")}
            | {"bias": {"use_expert_bias": False}, "normalised": {"norm_topk_prob": False}},
            ("rope_parameters",),
            OLD_ROPE,
            holding("experts.6.w3.weight"),
        ),
        "moe_new_layout": Variant(
            "lfm2_moe",
            tm.LFM2_MOE
            | {"use_expert_bias": False, "norm_topk_prob": False, "routed_scaling_factor": 0.6, "num_dense_layers": 0},
            {"scaling": {"routed_scaling_factor": 1.0}, "normalised": {"norm_topk_prob": True}},
            tensors=holding("experts.gate_up_proj"),
            published_layout=False,
        ),
    }
    refused = (
        ("biases", {"layer_types": ["sliding_attention", FULL, FULL]}, 'layer_types.0 "sliding_attention" is not'),
        ("biases", {"conv_L_cache": 17}, "conv_L_cache must be a whole number from 1 to 16"),
        ("biases", {"block_ffn_dim_multiplier": -1.0}, "block_ffn_dim_multiplier gives a feed-forward of -66"),
        ("first_published", {"block_ff_dim": 0}, "block_ff_dim must be a whole number"),
        ("moe", {"routed_scaling_factor": 0}, "routed_scaling_factor must be from"),
    )
