"""gpt-oss against transformers. test_scaled_weights.py has its MXFP4 weights."""

import tiny_models as tm
import torch
from variants import FULL, SLIDING, FamilyTests, Variant, no_last_expert, zero


def no_sinks(model):
    for layer in model.model.layers:
        layer.self_attn.sinks.data.fill_(-1e9)


def gating(gate_limit=(None, 1), up_limit=(-1, 1), offset=1, halves=False):
    """Replaces the gating by one that differs in the given way, for a swiglu_limit of 1."""

    def apply(both):
        gate, up = both.chunk(2, -1) if halves else (both[..., ::2], both[..., 1::2])
        gate = gate.clamp(*gate_limit)
        return gate * torch.sigmoid(1.3 * gate) * (up.clamp(*up_limit) + offset)

    def remove(model):
        for layer in model.model.layers:
            layer.mlp.experts._apply_gate = apply

    return remove


YARN = {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}
YARN |= {"original_max_position_embeddings": 4096}
PUBLISHED = tm.GPT_OSS | {"max_position_embeddings": 131072}
VARIANTS = {
    # The keys of gpt-oss-20b and gpt-oss-120b.
    "gpt_oss": Variant(
        "gpt_oss",
        PUBLISHED,
        {
            "sinks": no_sinks,
            "router": zero("router.weight"),
            "experts_per_token": {"num_experts_per_tok": 4},
            "last_expert": no_last_expert,
            "edge": {"sliding_window": 21},
            "layer_types": {"layer_types": [FULL, SLIDING]},
            "theta": {"rope_theta": 1e4},
            "yarn": {"rope_scaling": {"rope_type": "default"}},
            "no_truncation": {"rope_scaling": YARN | {"truncate": True}},
        }
        | {f"{part}_bias": zero(f"{part}_proj.bias") for part in "qkvo"}
        | {part: zero(part) for part in ["router.bias", "gate_up_proj_bias", "down_proj_bias"]},
        ("rope_parameters", "swiglu_alpha"),
        {"rope_theta": 150000, "rope_scaling": YARN, "experts_per_token": 3, "initial_context_length": 4096},
        dtype=torch.bfloat16,
    ),
    "gpt_oss_defaults": Variant(
        "gpt_oss",
        PUBLISHED,
        drop=("rope_parameters", "layer_types", "swiglu_alpha", "swiglu_limit", "attention_bias", "rms_norm_eps"),
    ),
    "gpt_oss_tight_limit": Variant(
        "gpt_oss",
        PUBLISHED | {"swiglu_limit": 1.0, "swiglu_alpha": 1.3, "attention_bias": False, "layer_types": [FULL, SLIDING]},
        {
            "alpha": {"swiglu_alpha": 1.702},
            "gate_limit": gating(gate_limit=(None, 99)),
            "no_lower_gate_limit": gating(gate_limit=(-1, 1)),
            "upper_limit": gating(up_limit=(-1, 99)),
            "lower_limit": gating(up_limit=(-99, 1)),
            "offset": gating(offset=0),
            "interleaved": gating(halves=True),
        },
    ),
}


class TestGptOss(FamilyTests):
    variants = VARIANTS
    refused = (
        ("gpt_oss", {"swiglu_limit": 0}, "swiglu_limit must be from"),
        ("gpt_oss", {"intermediate_size": 96}, "experts.gate_up_proj has shape [7, 72, 200]"),
    )

    def test_the_replacement_gating_differs_only_as_asked(self, scored):
        folder, result = scored("gpt_oss_tight_limit")
        model = tm.oracle(folder)
        gating()(model)
        assert tm.errors(model, result).max() < tm.TOLERANCE
