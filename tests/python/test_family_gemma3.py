"""Gemma 3 against transformers."""

import re

import tiny_models as tm
import torch
from variants import (
    FULL,
    SLIDING,
    TIED,
    FamilyTests,
    Variant,
    in_attention,
    in_layers,
    zero,
)


def no_embedding_scale(model):
    model.model.embed_tokens.embed_scale.fill_(1)


def no_norm_offset(model):
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data -= 1


def scaled_local_rope(model):
    model.model.rotary_emb.sliding_attention_inv_freq /= 8


def gemma3_names(root, head):
    """The decoder's tensors under the names that one release of transformers gives them."""

    def rename(tensors):
        assert any("vision_tower" in name for name in tensors)
        decoder = re.compile(r"^(model\.language_model|language_model\.model|language_model)\.(?!lm_head)")
        renamed = {head if "lm_head" in name else decoder.sub(root, name): tensor for name, tensor in tensors.items()}
        assert root + "norm.weight" in renamed
        return renamed

    return rename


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
VARIANTS = {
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


class TestGemma3(FamilyTests):
    variants = VARIANTS
    refused = (
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"rope_parameters": GEMMA3_SCALING}, "rope_parameters"),
        ("gemma3_multimodal_old", {"text_config": GEMMA3_4B | {"head_dim": 7}}, "text_config: head_dim"),
    )
