"""Llama, Mistral, Qwen2, Qwen3 and GPT-2 against transformers, with every kind of rope."""

import tiny_models as tm
import torch
from variants import (
    FULL,
    PROMPT,
    SCORED,
    SLIDING,
    TIED,
    WINDOW,
    FamilyTests,
    QuantisationTests,
    Variant,
    in_attention,
    no_norm_weights,
    zero,
)


def no_rope(model):
    model.model.rotary_emb.inv_freq.zero_()


def no_rope_magnitude(model):
    model.model.rotary_emb.attention_scaling = 1


def no_groups(model):
    """Every query reads the first key head."""
    for layer in model.model.layers:
        heads = layer.self_attn.k_proj.weight.data.view(2, -1, 72)
        heads[1] = heads[0]


def no_own_head(model):
    model.lm_head.weight = model.get_input_embeddings().weight


def head_name_only(tensors):
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    return tensors


def both_names(tensors):
    return tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}


def as_first_published(tensors):
    """GPT-2's own files have no prefix, and hold the causal mask."""
    masks = {f"h.{layer}.attn.bias": torch.ones(1, 1, 256, 256).tril() for layer in range(2)}
    return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()} | masks


def rope_variants(name, scaling, features, family="llama", old_key="rope_type"):
    """The same rope in both spellings."""
    plain = {"rope_type": "default", "rope_theta": 500.0}
    config = {"rope_parameters": plain | {"rope_type": name} | scaling}
    changed = {key: {"rope_parameters": config["rope_parameters"] | {key: value}} for key, value in features.items()}
    old = {"rope_theta": 500.0, "rope_scaling": {old_key: name} | scaling}
    return (
        Variant(family, config, {"scaling": {"rope_parameters": plain}} | changed),
        Variant(family, config, drop=("rope_parameters",), spelling=old),
    )


YARN = {"factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN_TUNED = YARN | {"beta_fast": 4.0, "beta_slow": 0.5, "attention_factor": 1.4, "truncate": False}
WINDOW_FEATURES = {"window": {"layer_types": [FULL, FULL]}, "full_layer": {"layer_types": [SLIDING, SLIDING]}}

VARIANTS = {
    "llama": Variant(
        config={"rms_norm_eps": 1e-3},
        features={
            "rope": no_rope,
            "groups": no_groups,
            "norm_weights": no_norm_weights,
            "epsilon": {"rms_norm_eps": 1e-6},
            "own_head": no_own_head,
        },
    ),
    "llama_ungrouped": Variant(config={"num_key_value_heads": 6}, drop=("num_key_value_heads", "head_dim")),
    "llama_one_kv_head": Variant(config={"num_key_value_heads": 1}),
    "llama_biases": Variant(
        config={"attention_bias": True, "mlp_bias": True},
        features={f"{part}_bias": zero(f"{part}_proj.bias") for part in ["q", "k", "v", "o", "gate", "up", "down"]},
    ),
    "llama_head_dim": Variant(config={"head_dim": 20}, features={"scale": in_attention(scaling=12**-0.5)}),
    "llama_old_theta": Variant(
        drop=("rope_parameters",),
        spelling={"rope_theta": 300.0, "rope_scaling": None},
        features={"theta": {"rope_theta": 10000.0}},
    ),
    "tied_as_embedding": Variant(config=TIED),
    "tied_as_head": Variant(config=TIED, tensors=head_name_only),
    "tied_twice": Variant(config=TIED, tensors=both_names),
    "f16": Variant(dtype=torch.float16),
    "bf16_sharded": Variant(dtype=torch.bfloat16, shard="60KB"),
    "mistral": Variant("mistral", {"sliding_window": None}),
    "mistral_window": Variant(
        "mistral", {"sliding_window": 40}, {"window": {"sliding_window": None}, "edge": {"sliding_window": 41}}
    ),
    "qwen2": Variant("qwen2", features={f"{part}_bias": zero(f"{part}_proj.bias") for part in "qkv"}),
    "qwen2_window_off": Variant(
        "qwen2",
        drop=("layer_types",),
        spelling=WINDOW | {"use_sliding_window": False},
        features={"switch": {"use_sliding_window": True}},
    ),
    "qwen2_max_window_layers": Variant("qwen2", WINDOW, WINDOW_FEATURES, drop=("layer_types",)),
    "qwen3": Variant(
        "qwen3",
        {"head_dim": 20} | TIED,
        {f"{part}_norm": in_attention(**{f"{part}_norm": torch.nn.Identity()}) for part in "qk"},
    ),
    "qwen3_layer_types": Variant(
        "qwen3", WINDOW | {"head_dim": 16, "attention_bias": True, "layer_types": [SLIDING, FULL]}, WINDOW_FEATURES
    ),
    "gpt2": Variant(
        "gpt2",
        {"layer_norm_epsilon": 1e-3},
        {
            "positions": zero("wpe.weight"),
            "norm_weights": no_norm_weights,
            "norm_bias": zero("ln_1.bias", "ln_2.bias", "ln_f.bias"),
            "attention_bias": zero("c_attn.bias"),
            "mlp_bias": zero("c_fc.bias"),
            "projection_bias": zero("c_proj.bias"),
            "epsilon": {"layer_norm_epsilon": 1e-6},
            "scale": {"scale_attn_weights": False},
            "gelu": {"activation_function": "silu"},
        },
    ),
    "gpt2_as_first_published": Variant("gpt2", {"n_inner": None}, tensors=as_first_published),
}
VARIANTS["linear"], VARIANTS["linear_old"] = rope_variants(
    "linear", {"factor": 3.0}, {"rope_theta": 1e4}, old_key="type"
)
VARIANTS["llama3"], VARIANTS["llama3_old"] = rope_variants(
    "llama3", LLAMA3, {"low_freq_factor": 2.0, "high_freq_factor": 2.0, "original_max_position_embeddings": 128}
)
VARIANTS["yarn"], VARIANTS["yarn_old"] = rope_variants("yarn", YARN, {}, "qwen2", old_key="type")
VARIANTS["yarn"].features["magnitude"] = no_rope_magnitude
VARIANTS["yarn_tuned"], VARIANTS["yarn_tuned_old"] = rope_variants(
    "yarn", YARN_TUNED, {"beta_fast": 32.0, "beta_slow": 1.0, "attention_factor": None, "truncate": True}
)


class TestLlama(FamilyTests, QuantisationTests):
    variants = VARIANTS
    quantised = ("llama", "tied_as_embedding", "gpt2")
    refused = (("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),)

    def test_f16_kv_is_the_default_and_stays_near(self, brinco, scored):
        folder, exact = scored("llama")
        result = brinco.generate(folder, PROMPT, *SCORED[2:])
        assert result["prompt_logprobs"] != exact["prompt_logprobs"]
        assert tm.errors(tm.oracle(folder), result).max() < 0.01

    def test_quant_f32_widens_without_changing_a_bit(self, brinco, scored):
        folder, stored = scored("bf16_sharded")
        assert len(list(folder.glob("*.safetensors"))) > 2
        assert brinco.generate(folder, PROMPT, "--quant", "f32", *SCORED)["logprobs"] == stored["logprobs"]
