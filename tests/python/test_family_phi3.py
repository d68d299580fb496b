"""Phi-3 and Phi-4 against transformers."""

import json

import tiny_models as tm
import torch
from variants import (
    PROMPT,
    TIED,
    FamilyTests,
    Variant,
)


def swapped_gate(model):
    for layer in model.model.layers:
        layer.mlp.gate_up_proj.weight.data = layer.mlp.gate_up_proj.weight.data.roll(100, 0)


def whole_head_turned(model):
    rotary = model.model.rotary_emb
    rotary.inv_freq = 1e4 ** -(torch.arange(0, 16, 2) / 16)


PHI3 = {"pad_token_id": tm.BOS, "hidden_size": 64, "num_attention_heads": 4}  # heads of 16


def longrope(name, pairs, original, flags=(), **config):
    """LongRoPE in the spelling of the published configs. transformers takes the long factors for a text that exceeds
    the original context, and Brinco for a --ctx that does."""
    short, long = [1 + i / 4 for i in range(pairs)], [1.5 + 2 * i for i in range(pairs)]
    scaling = {"type": name, "short_factor": short, "long_factor": long}
    spelling = {"rope_scaling": scaling, "rope_theta": 500.0, "original_max_position_embeddings": original}
    features = {
        "factors": {"rope_scaling": scaling | {"short_factor": long, "long_factor": short}},
        "magnitude": {"rope_scaling": scaling | {"attention_factor": 1.0}},
    }
    config = PHI3 | {"max_position_embeddings": 2048} | config
    return Variant("phi3", config | spelling, features, ("rope_parameters",), spelling | config, flags=flags)


VARIANTS = {
    "phi3": Variant(
        "phi3",
        PHI3 | {"sliding_window": 40, "num_key_value_heads": 4},
        {"window": {"sliding_window": None}, "edge": {"sliding_window": 41}, "gate_first": swapped_gate},
    ),
    "phi3_partial": Variant("phi3", PHI3 | {"partial_rotary_factor": 0.75}, {"partial": whole_head_turned}),
    "phi3_short_factors": longrope("longrope", 8, 160),
    "phi3_ctx_at_original": longrope("su", 8, 160, ("--ctx", 160)),
    "phi4_mini_long_factors": longrope("longrope", 6, 64, ("--ctx", 200), partial_rotary_factor=0.75, **TIED),
    "phi3_new_keys": Variant("phi3", longrope("longrope", 8, 160).config),
}


class TestPhi3(FamilyTests):
    variants = VARIANTS
    refused = (
        ("phi3_short_factors", {"partial_rotary_factor": 0.5}, "short_factor must be a list of 4"),
        ("phi3_short_factors", {"partial_rotary_factor": 0.2}, "partial_rotary_factor"),
        ("phi3", {"lm_head_bias": True}, "lm_head_bias"),
    )

    def test_longrope_keeps_to_the_original_context_unless_asked(self, brinco, scored):
        folder, _ = scored("phi3_short_factors")
        assert len(brinco.generate(folder, PROMPT, "--ignore-eos")["tokens"]) == 160 - len(PROMPT)
        assert brinco.lines("inspect", folder)[0]["context"] == 160
        assert brinco.lines("inspect", folder, "--ctx", 2048)[0]["context"] == 2048
        assert "context of 2048" in brinco.error("generate", "-m", folder, "-p", "Hi", "--ctx", 2049, status=2)
        flags = ["generate", "-m", folder, "--prompts", "-"]
        too_long = brinco.error(*flags, stdin=json.dumps({"prompt": [5] * 160}))
        assert too_long.endswith("context of 160; --ctx can raise it to 2048\n")
        too_long = brinco.error(*flags, "--ctx", 2048, stdin=json.dumps({"prompt": [5] * 2048}))
        assert too_long.endswith("context of 2048\n")
