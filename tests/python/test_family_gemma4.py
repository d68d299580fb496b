"""Gemma 4 against transformers."""

import gemma4_models as g4
import tiny_models as tm
import torch
from variants import FULL, SLIDING, FamilyTests, Variant, no_last_expert, swapped_expert_gates, zero


def modules(model, ending):
    chosen = [module for name, module in model.named_modules() if name.endswith(ending)]
    assert chosen
    return chosen


def skip(ending):
    """Makes the modules with that name pass their input on."""

    def remove(model):
        for module in modules(model, ending):
            module.forward = lambda x: x

    return remove


def ones(ending):
    def remove(model):
        chosen = [tensor for name, tensor in model.state_dict().items() if name.endswith(ending)]
        assert chosen
        for tensor in chosen:
            tensor.fill_(1)

    return remove


def setting(ending, name, value):
    def remove(model):
        for module in modules(model, ending):
            assert hasattr(module, name)
            setattr(module, name, value)

    return remove


def no_cap(model):
    model.config.get_text_config().final_logit_softcapping = None


def no_window_edge(model):
    model.config.get_text_config().sliding_window += 1


def full_rope(change):
    def remove(model):
        (rope,) = modules(model, "rotary_emb")
        rope.full_attention_inv_freq = change(rope.full_attention_inv_freq)

    return remove


def share_with_the_first_layer(model):
    first, second, *_ = modules(model, "self_attn")
    first.store_full_length_kv, second.store_full_length_kv = True, False


def values_after_the_key_norm(model):
    attention = modules(model, "self_attn")[-1]
    attention.v_proj = lambda x: attention.k_norm(attention.k_proj(x).unflatten(-1, (-1, attention.head_dim)))


def single_width(model):
    weight = modules(model, "mlp.down_proj")[-1].weight
    weight.data[:, weight.shape[1] // 2 :] = 0


def published(name, features):
    """Google's config.json gives the heads of full layers under two keys, in place of per_layer_config."""
    family, config = g4.PUBLISHED[name]
    text = tm.COMMON | tm.LLAMA_SHAPE | config | {"model_type": f"{family}_text"}
    return Variant(family, config, features, spelling={"text_config": text}, dtype=torch.bfloat16, build=g4.build)


NORMS = ["q_norm", "k_norm", "v_norm", "post_attention_layernorm", "pre_feedforward_layernorm"]
ROPES = {
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.3, "rope_theta": 900.0, "factor": 2.0},
    SLIDING: {"rope_type": "default", "rope_theta": 40.0},
}
VARIANTS = {
    "E2B": published(
        "E2B",
        {name: skip(name) for name in [*NORMS, "post_feedforward_layernorm"]}
        | {
            "embedding_scale": setting("embed_tokens", "embed_scale", torch.tensor(1.0)),
            "unscaled_scores": setting("self_attn", "scaling", 12**-0.5),
            "cap": no_cap,
            "edge": no_window_edge,
            "layer_scalar": ones("layer_scalar"),
            "still_frequencies": full_rope(lambda _: 1e6 ** -(torch.arange(20) / 20)),
            "frequencies_of_the_whole_head": full_rope(lambda frequencies: frequencies**4),
            "double_width": single_width,
        },
    ),
    "E4B": published(
        "E4B",
        {name: skip(name) for name in ["per_layer_projection_norm", "post_per_layer_input_norm"]}
        | {
            "table": zero("embed_tokens_per_layer.weight"),
            "table_scale": setting("embed_tokens_per_layer", "embed_scale", torch.tensor(1.0)),
            "projection": zero("per_layer_model_projection.weight"),
            "gate": zero("per_layer_input_gate.weight"),
            "shared_layer": share_with_the_first_layer,
        },
    ),
    "12B": published("12B", {"keys_as_values": values_after_the_key_norm, "cap": no_cap}),
    "26B-A4B": published(
        "26B-A4B",
        {name: skip(name) for name in ["feedforward_layernorm_1", "pre_feedforward_layernorm_2", "router.norm"]}
        | {
            "norm_after_experts": skip("post_feedforward_layernorm_2"),
            "dense": zero("mlp.down_proj.weight"),
            "router_scale": ones("router.scale"),
            "router_width": setting("router", "scalar_root_size", 1.0),
            "expert_scale": ones("per_expert_scale"),
            "gate_first": swapped_expert_gates,
            "last_expert": no_last_expert,
        },
    ),
    "31B": published("31B", {}),
    # The epsilon is large enough to show the scale of the per-layer projection, which a norm follows.
    "text": Variant(
        "gemma4_text",
        g4.E2B | {"rope_parameters": ROPES, "attention_bias": True, "rms_norm_eps": 0.05, "tie_word_embeddings": False},
        {
            "ropes": {"rope_parameters": None},
            "rope_factor": full_rope(lambda frequencies: 2 * frequencies),
            "bias": zero("_proj.bias"),
            "gelu": {"hidden_activation": "silu"},
            "projection_scale": setting("model", "per_layer_model_projection_scale", 1.0),
            "input_scale": setting("model", "per_layer_input_scale", 1.0),
        },
        build=g4.build,
    ),
    # With eleven layers transformers pads the numbers in per_layer_config. The heads have their real size.
    "unified_text": Variant(
        "gemma4_unified_text",
        g4.DENSE | {"num_hidden_layers": 11, "global_head_dim": 512, "num_attention_heads": 2, "hidden_size": 24},
        build=g4.build,
    ),
}


class TestGemma4(FamilyTests):
    variants = VARIANTS
    refused = (
        ("text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("text", {"num_kv_shared_layers": 3}, "num_kv_shared_layers leaves layer 2 no layer"),
        ("text", {"vocab_size_per_layer_input": 300}, "vocab_size_per_layer_input must be at least"),
        ("text", {"final_logit_softcapping": -1}, "final_logit_softcapping must be"),
        ("text", {"per_layer_config": {"2": {"head_dim": 1024}}}, "per_layer_config.2.head_dim must be"),
    )
