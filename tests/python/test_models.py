"""Every family and variant, as a tiny random model, against transformers in float32."""

import json
import re
import shutil
from dataclasses import dataclass, field

import gguf
import numpy as np
import pytest
import tiny_models as tm
import torch
import transformers

PROMPT = tm.random_ids(107)  # four pages of the cache
REPLY = 24
SCORED = ["--kv", "f32", "--prompt-logprobs", "--logprobs", 3, "--ignore-eos", "-n", REPLY]


# A feature is removed either from the configuration (a dict) or from the loaded model (a function).
def zero(*endings):
    def remove(model):
        chosen = [weight for name, weight in model.named_parameters() if name.endswith(endings)]
        assert chosen
        for weight in chosen:
            weight.data.zero_()

    return remove


def in_attention(**changes):
    def remove(model):
        for layer in model.model.layers:
            for name, value in changes.items():
                assert hasattr(layer.self_attn, name)
                setattr(layer.self_attn, name, value)

    return remove


def no_rope(model):
    model.model.rotary_emb.inv_freq.zero_()


def no_rope_magnitude(model):
    model.model.rotary_emb.attention_scaling = 1


def no_groups(model):
    """Every query reads the first key head."""
    for layer in model.model.layers:
        heads = layer.self_attn.k_proj.weight.data.view(2, -1, 72)
        heads[1] = heads[0]


def no_norm_weights(model):
    for name, weight in model.named_parameters():
        if weight.ndim == 1 and name.endswith("weight"):
            weight.data.fill_(1)


def no_own_head(model):
    model.lm_head.weight = model.get_input_embeddings().weight


def in_layers(name):
    """Takes a norm out of every layer."""

    def remove(model):
        for layer in model.model.layers:
            assert hasattr(layer, name)
            setattr(layer, name, torch.nn.Identity())

    return remove


def no_embedding_scale(model):
    model.model.embed_tokens.embed_scale.fill_(1)


def no_norm_offset(model):
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data -= 1


def scaled_local_rope(model):
    model.model.rotary_emb.sliding_attention_inv_freq /= 8


def swapped_gate(model):
    for layer in model.model.layers:
        layer.mlp.gate_up_proj.weight.data = layer.mlp.gate_up_proj.weight.data.roll(100, 0)


def swapped_expert_gates(model):
    for name, weight in model.named_parameters():
        if name.endswith("experts.gate_up_proj"):
            weight.data = weight.data.roll(weight.shape[1] // 2, 1)


def no_last_expert(model):
    for name, weight in model.named_parameters():
        if name.endswith("experts.down_proj"):
            weight.data[-1] = 0


def whole_head_turned(model):
    rotary = model.model.rotary_emb
    rotary.inv_freq = 1e4 ** -(torch.arange(0, 16, 2) / 16)


def gemma3_names(root, head):
    """The decoder's tensors under the names that one release of transformers gives them."""

    def rename(tensors):
        assert any("vision_tower" in name for name in tensors)
        decoder = re.compile(r"^(model\.language_model|language_model\.model|language_model)\.(?!lm_head)")
        renamed = {head if "lm_head" in name else decoder.sub(root, name): tensor for name, tensor in tensors.items()}
        assert root + "norm.weight" in renamed
        return renamed

    return rename


def head_name_only(tensors):
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    return tensors


def both_names(tensors):
    return tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}


def as_first_published(tensors):
    """GPT-2's own files have no prefix, and hold the causal mask."""
    masks = {f"h.{layer}.attn.bias": torch.ones(1, 1, 256, 256).tril() for layer in range(2)}
    return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()} | masks


def holding(ending):
    """Leaves the tensors as they are, and checks that they have the layout that the variant is meant to test."""

    def check(tensors):
        assert any(name.endswith(ending) for name in tensors)
        return tensors

    return check


@dataclass
class Variant:
    family: str = "llama"
    config: dict = field(default_factory=dict)
    features: dict = field(default_factory=dict)
    drop: tuple = ()  # keys taken out of the saved config.json
    spelling: dict = field(default_factory=dict)  # keys put into it
    tensors: object = None
    dtype: torch.dtype = torch.float32
    shard: str = "1GB"
    flags: tuple = ()
    published_layout: bool = True  # otherwise the tensors are saved as transformers holds them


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


TIED = {"tie_word_embeddings": True}
YARN = {"factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN_TUNED = YARN | {"beta_fast": 4.0, "beta_slow": 0.5, "attention_factor": 1.4, "truncate": False}
WINDOW = {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}
FULL, SLIDING = "full_attention", "sliding_attention"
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

GEMMA3 = TIED | {"num_hidden_layers": 3, "head_dim": 20, "sliding_window": 20, "query_pre_attn_scalar": 30}
GEMMA3_SCALING = {"rope_type": "linear", "factor": 8.0}
GEMMA3_OLD = {"sliding_window_pattern": 2, "rope_theta": 900.0, "rope_local_base_freq": 40.0}
# As in the 4B checkpoint, whose text_config leaves out the heads, the pattern, both thetas and the scalar.
GEMMA3_4B = {
    "model_type": "gemma3_text",
    "vocab_size": tm.VOCAB,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 6,
    "sliding_window": 20,
    "rope_scaling": GEMMA3_SCALING,
}
GEMMA3_4B_BUILT = TIED | GEMMA3_4B | {"num_attention_heads": 8, "num_key_value_heads": 4}
del GEMMA3_4B_BUILT["model_type"]
VARIANTS |= {
    "gemma3": Variant(
        "gemma3_text",
        GEMMA3 | {"layer_types": [FULL, SLIDING, SLIDING], "rope_scaling": GEMMA3_SCALING, "rms_norm_eps": 1e-2},
        {
            "embedding_scale": no_embedding_scale,
            "norm_offset": no_norm_offset,
            "norm_after_attention": in_layers("post_attention_layernorm"),
            "norm_before_mlp": in_layers("pre_feedforward_layernorm"),
            "norm_after_mlp": in_layers("post_feedforward_layernorm"),
            "q_norm": in_attention(q_norm=torch.nn.Identity()),
            "k_norm": in_attention(k_norm=torch.nn.Identity()),
            "scalar": {"query_pre_attn_scalar": 20},
            "edge": {"sliding_window": 21},
            "layer_types": {"layer_types": None},
            "rope_parameters": {"rope_parameters": None},
            "local_rope_unscaled": scaled_local_rope,
            "gelu": {"hidden_activation": "silu"},
            "epsilon": {"rms_norm_eps": 1e-6},
        },
    ),
    "gemma3_old": Variant(
        "gemma3_text",
        GEMMA3 | {"attention_bias": True},
        {
            "pattern": {"sliding_window_pattern": 3},
            "global_theta": {"rope_theta": 1e6},
            "local_theta": {"rope_local_base_freq": 1e4},
            "scaling": {"rope_scaling": None},
            "bias": zero("_proj.bias"),
        },
        drop=("rope_parameters", "layer_types", "_sliding_window_pattern"),
        spelling=GEMMA3_OLD | {"rope_scaling": GEMMA3_SCALING},
    ),
    "gemma3_multimodal_old": Variant(
        "gemma3",
        GEMMA3_4B_BUILT,
        spelling={"text_config": GEMMA3_4B},
        drop=("tie_word_embeddings",),
        tensors=gemma3_names("language_model.model.", "language_model.lm_head.weight"),
    ),
    "gemma3_multimodal_own_head": Variant(
        "gemma3",
        GEMMA3 | {"tie_word_embeddings": False},
        tensors=gemma3_names("language_model.model.", "language_model.lm_head.weight"),
    ),
    "gemma3_multimodal_new": Variant("gemma3", GEMMA3, tensors=gemma3_names("model.language_model.", "lm_head.weight")),
}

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


VARIANTS |= {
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

MULTIPLIERS = {key: {key: 1.0} for key in tm.GRANITE if key != "tie_word_embeddings"}
ROUTING = {
    "router": zero("router.weight", "mlp.gate.weight"),
    "experts_per_token": {"num_experts_per_tok": 4},
    "gate_first": swapped_expert_gates,
    "last_expert": no_last_expert,
}
OLD_ROPE = {"rope_theta": 500.0, "rope_scaling": None}
VARIANTS |= {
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


@pytest.fixture(scope="module")
def scored(brinco, tmp_path_factory):
    """Gives a variant's folder and Brinco's result on a device, and makes each only once."""
    folders, results = {}, {}

    def get(name, device="cpu"):
        if name not in folders:
            variant = VARIANTS[name]
            model = tm.build(variant.family, **variant.config).to(variant.dtype)
            options = {"max_shard_size": variant.shard, "save_original_format": variant.published_layout}
            folder = tm.save(tmp_path_factory.mktemp(name), model, **options)
            tm.edit_json(folder / "config.json", variant.drop, **variant.spelling)
            if variant.tensors:
                tm.edit_tensors(folder, variant.tensors)
            folders[name] = folder
        if (name, device) not in results:
            flags = ["--device", device, *VARIANTS[name].flags, *SCORED]
            results[name, device] = brinco.generate(folders[name], PROMPT, *flags)
        return folders[name], results[name, device]

    return get


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_equals_transformers(scored, name):
    folder, result = scored(name, "reference")
    model = tm.oracle(folder)
    assert tm.errors(model, result).max() < tm.TOLERANCE
    rows = tm.logprobs(model, PROMPT + result["tokens"])
    assert result["tokens"] == rows[-REPLY:].argmax(-1).tolist()
    tops = torch.tensor([[logprob for _, logprob in row["top"]] for row in result["logprobs"]])
    assert (tops - rows[-REPLY:].topk(3).values).abs().max() < tm.TOLERANCE

    _, fast = scored(name, "cpu")
    for key in ["tokens", "logprobs", "prompt_logprobs"]:
        assert fast[key] == result[key]


@pytest.mark.parametrize(("name", "feature"), [(name, key) for name in VARIANTS for key in VARIANTS[name].features])
def test_removing_a_feature_fails_the_comparison(scored, tmp_path, name, feature):
    folder, result = scored(name)
    remove = VARIANTS[name].features[feature]
    if callable(remove):
        model = tm.oracle(folder)
        remove(model)
    else:
        changed = shutil.copytree(folder, tmp_path / "changed")
        tm.edit_json(changed / "config.json", **remove)
        model = tm.oracle(changed)
    assert tm.errors(model, result).max() > 10 * tm.TOLERANCE


def test_longrope_keeps_to_the_original_context_unless_asked(brinco, scored):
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


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"rope_parameters": GEMMA3_SCALING}, "rope_parameters"),
        ("gemma3_multimodal_old", {"text_config": GEMMA3_4B | {"head_dim": 7}}, "text_config: head_dim"),
        ("phi3_short_factors", {"partial_rotary_factor": 0.5}, "short_factor must be a list of 4"),
        ("phi3_short_factors", {"partial_rotary_factor": 0.2}, "partial_rotary_factor"),
        ("granite", {"logits_scaling": 0}, "logits_scaling must be from"),
        ("granitemoe", {"num_experts_per_tok": 8}, "num_experts_per_tok must be a whole number from 1 to 7"),
        ("granitemoe", {"num_local_experts": 6}, "router.layer.weight has shape [7, 72]"),
        ("qwen3_moe", {"num_experts": 2000}, "num_experts must be a whole number from 1 to 1024"),
        ("qwen3_moe", {"moe_intermediate_size": 40}, "experts.0.gate_proj.weight has shape [44, 72]"),
        ("phi3", {"lm_head_bias": True}, "lm_head_bias"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ],
)
def test_an_option_that_cannot_run_is_refused_by_name(brinco, scored, tmp_path, name, change, named):
    folder = shutil.copytree(scored(name)[0], tmp_path / "changed")
    tm.edit_json(folder / "config.json", **change)
    assert named in brinco.error("inspect", folder)


def test_f16_kv_is_the_default_and_stays_near(brinco, scored):
    folder, exact = scored("llama")
    result = brinco.generate(folder, PROMPT, *SCORED[2:])
    assert result["prompt_logprobs"] != exact["prompt_logprobs"]
    assert tm.errors(tm.oracle(folder), result).max() < 0.01


def rounded_by_gguf(folder, kind):
    model = tm.oracle(folder)
    for name, weight in model.named_parameters():
        if weight.ndim >= 2 and not name.endswith(("wpe.weight", "router.weight")):
            rows = weight.data.T if ".c_" in name else weight.data.flatten(0, -2)  # blocks run along the inputs
            whole_blocks = np.pad(rows.numpy(), [(0, 0), (0, -rows.shape[1] % 32)])
            rounded = gguf.dequantize(gguf.quantize(whole_blocks, kind), kind)
            rows.copy_(torch.from_numpy(rounded[:, : rows.shape[1]]))
    return model


@pytest.mark.parametrize("name", ["llama", "tied_as_embedding", "gpt2", "granitemoe"])
@pytest.mark.parametrize(("quant", "nearer"), [("q8_0", 1), ("q4_0", 8)])
def test_quantised_weights_follow_gguf(brinco, scored, name, quant, nearer):
    folder, _ = scored(name)
    result = brinco.generate(folder, PROMPT, "--quant", quant, *SCORED)
    to_rounded = tm.errors(rounded_by_gguf(folder, gguf.GGMLQuantizationType[quant.upper()]), result).mean()
    assert to_rounded < 0.03  # what is left comes from 8-bit activations
    assert to_rounded * nearer < tm.errors(tm.oracle(folder), result).mean()


def test_quant_f32_widens_without_changing_a_bit(brinco, scored):
    folder, stored = scored("bf16_sharded")
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert brinco.generate(folder, PROMPT, "--quant", "f32", *SCORED)["logprobs"] == stored["logprobs"]


def test_repetition_penalty_equals_transformers(brinco, tiny):
    model = tm.oracle(tiny)
    result = brinco.generate(tiny, PROMPT, "--repetition-penalty", 1.5, *SCORED)
    assert result["tokens"] == tm.greedy(model, PROMPT, REPLY, repetition_penalty=1.5)
    assert result["tokens"] != tm.greedy(model, PROMPT, REPLY)
    assert tm.errors(model, result).max() < tm.TOLERANCE, "logprobs come before any sampling setting"


def test_bias_and_reply_penalties_follow_their_formula(brinco, tiny):
    flags = ["--logit-bias", "40=6", "--logit-bias", "41=5.5", "--presence-penalty", 1.5, "--frequency-penalty", 0.4]
    tokens = brinco.generate(tiny, PROMPT, *flags, *SCORED)["tokens"]
    rows = tm.logprobs(tm.oracle(tiny), PROMPT + tokens)[-REPLY:]
    rows[:, [40, 41]] += torch.tensor([6, 5.5])
    for step, row in enumerate(rows):
        counts = torch.bincount(torch.tensor(tokens[:step], dtype=torch.long), minlength=tm.VOCAB)
        assert tokens[step] == (row - 1.5 * (counts > 0) - 0.4 * counts).argmax()
    assert tokens.count(40) > 1 and len(set(tokens)) > 2


@pytest.mark.parametrize(
    ("flag", "value", "warper"),
    [
        ("--top-k", 3, transformers.TopKLogitsWarper),
        ("--top-p", 0.2, transformers.TopPLogitsWarper),
        ("--min-p", 0.6, transformers.MinPLogitsWarper),
    ],
)
def test_truncation_keeps_the_tokens_that_transformers_keeps(brinco, tiny, flag, value, warper):
    flags = ["--temperature", 0.7, flag, value, "--seed", 1, "--kv", "f32", "--ignore-eos", "-n", 200]
    tokens = brinco.generate(tiny, PROMPT[:8], *flags)["tokens"]
    rows = tm.logprobs(tm.oracle(tiny), PROMPT[:8] + tokens)[-200:]
    kept = warper(value)(None, rows / 0.7).isfinite().sum(-1)
    ranks = (rows > rows[range(200), tokens][:, None]).sum(-1)
    assert (ranks < kept).all()
    assert ((ranks == kept - 1) & (kept > 1)).sum() > 10, "the last token kept is drawn too"


def test_generation_config_samples_only_with_do_sample(brinco, tiny, tiny_copy):
    def tokens(folder, *flags):
        return brinco.generate(folder, PROMPT, "--seed", 5, "--ignore-eos", "-n", REPLY, *flags)["tokens"]

    settings = {"temperature": 0.6, "top_k": 20, "top_p": 0.8, "min_p": 0.1, "repetition_penalty": 1.3}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    (tiny_copy / "generation_config.json").write_text(json.dumps(settings))
    assert tokens(tiny_copy) == tokens(tiny, "--repetition-penalty", 1.3) != tokens(tiny)
    tm.edit_json(tiny_copy / "generation_config.json", do_sample=True)
    assert tokens(tiny_copy) == tokens(tiny, *flags) != tokens(tiny)
    assert tokens(tiny_copy, "--temperature", 0, "--repetition-penalty", 1) == tokens(tiny)
