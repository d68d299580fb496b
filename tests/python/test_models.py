"""Every family and variant, as a tiny random model, against transformers in float32."""

import json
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


def head_name_only(tensors):
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    return tensors


def both_names(tensors):
    return tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}


def as_first_published(tensors):
    """GPT-2's own files have no prefix, and hold the causal mask."""
    masks = {f"h.{layer}.attn.bias": torch.ones(1, 1, 256, 256).tril() for layer in range(2)}
    return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()} | masks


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


@pytest.fixture(scope="module")
def scored(brinco, tmp_path_factory):
    """Gives a variant's folder and Brinco's result on a device, and makes each only once."""
    folders, results = {}, {}

    def get(name, device="cpu"):
        if name not in folders:
            variant = VARIANTS[name]
            model = tm.build(variant.family, **variant.config).to(variant.dtype)
            folder = tm.save(tmp_path_factory.mktemp(name), model, max_shard_size=variant.shard)
            tm.edit_json(folder / "config.json", variant.drop, **variant.spelling)
            if variant.tensors:
                tm.edit_tensors(folder, variant.tensors)
            folders[name] = folder
        if (name, device) not in results:
            results[name, device] = brinco.generate(folders[name], PROMPT, "--device", device, *SCORED)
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


def test_f16_kv_is_the_default_and_stays_near(brinco, scored):
    folder, exact = scored("llama")
    result = brinco.generate(folder, PROMPT, *SCORED[2:])
    assert result["prompt_logprobs"] != exact["prompt_logprobs"]
    assert tm.errors(tm.oracle(folder), result).max() < 0.01


def rounded_by_gguf(folder, kind):
    model = tm.oracle(folder)
    for name, weight in model.named_parameters():
        if weight.ndim == 2 and "wpe" not in name:
            rows = weight.data.T if ".c_" in name else weight.data  # blocks run along the inputs
            whole_blocks = np.pad(rows.numpy(), [(0, 0), (0, -rows.shape[1] % 32)])
            rounded = gguf.dequantize(gguf.quantize(whole_blocks, kind), kind)
            rows.copy_(torch.from_numpy(rounded[:, : rows.shape[1]]))
    return model


@pytest.mark.parametrize("name", ["llama", "tied_as_embedding", "gpt2"])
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


def test_generation_config_gives_the_defaults_only_with_do_sample(brinco, tiny, tiny_copy):
    def tokens(folder, *flags):
        return brinco.generate(folder, PROMPT, "--seed", 5, "--ignore-eos", "-n", REPLY, *flags)["tokens"]

    settings = {"temperature": 0.6, "top_k": 20, "top_p": 0.8, "min_p": 0.1, "repetition_penalty": 1.3}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    (tiny_copy / "generation_config.json").write_text(json.dumps(settings))
    assert tokens(tiny_copy) == tokens(tiny)
    tm.edit_json(tiny_copy / "generation_config.json", do_sample=True)
    assert tokens(tiny_copy) == tokens(tiny, *flags) != tokens(tiny)
    assert tokens(tiny_copy, "--temperature", 0, "--repetition-penalty", 1) == tokens(tiny)
