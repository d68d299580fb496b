"""Ministral, Devstral and Mistral Small 3 against transformers."""

import re

import tiny_models as tm
import torch
from variants import FULL, SLIDING, TIED, FamilyTests, Variant, holding


def rope(**changes):
    return {"rope_parameters": tm.MINISTRAL3_ROPE | changes}


def in_text_config(**changes):
    def remove(model):
        model.config.text_config.rope_parameters |= changes

    return remove


def no_own_head(model):
    model.lm_head.weight = model.get_input_embeddings().weight


def as_published(tensors):
    decoder = re.compile(r"^(model\.language_model|language_model\.model|language_model)\.(?!lm_head)")
    head = "language_model.lm_head.weight"
    return {head if "lm_head" in name else decoder.sub("language_model.model.", name): t for name, t in tensors.items()}


MINISTRAL3 = tm.MINISTRAL3 | {"model_type": "ministral3"}
SMALL = {"model_type": "mistral", "head_dim": 20, "sliding_window": None, "rope_theta": 1e9}
WINDOWS = {"head_dim": 20, "sliding_window": 20, "layer_types": [FULL, SLIDING]}
VARIANTS = {
    "ministral3": Variant(
        "ministral3",
        tm.MINISTRAL3,
        {
            "query_scale": rope(llama_4_scaling_beta=0.0),
            "mscale_all_dim": rope(mscale_all_dim=0.0),
            "mscale": rope(mscale=0.7),
            "factor": rope(factor=4.0),
            "period": rope(original_max_position_embeddings=33),
        },
    ),
    # As in Devstral 2, whose YaRN keeps its usual gain.
    "devstral2": Variant(
        "ministral3",
        tm.MINISTRAL3 | rope(mscale_all_dim=0.0, llama_4_scaling_beta=0.0, beta_fast=4.0),
        {"gain": rope(llama_4_scaling_beta=0.0, beta_fast=4.0)},
    ),
    "ministral3_defaults_and_window": Variant(
        "ministral3",
        {"max_position_embeddings": 262144, "sliding_window": 20},
        {"edge": {"sliding_window": 21}},
        drop=("rope_parameters", "head_dim", "rms_norm_eps", "max_position_embeddings"),
    ),
    # As in Ministral 3 3B. Only the text_config says that the head is tied.
    "mistral3_tied": Variant(
        "mistral3",
        MINISTRAL3 | TIED,
        {"query_scale": in_text_config(llama_4_scaling_beta=0.0)},
        drop=("tie_word_embeddings",),
        tensors=as_published,
        dtype=torch.bfloat16,
    ),
    # As in Ministral 3 8B and 14B, and Devstral Small 2.
    "mistral3": Variant("mistral3", MINISTRAL3, {"own_head": no_own_head}, tensors=as_published),
    "mistral3_new_layout": Variant(
        "mistral3", MINISTRAL3, tensors=holding("model.language_model.norm.weight"), published_layout=False
    ),
    # As in Mistral Small 3.1 and 3.2.
    "mistral_small": Variant(
        "mistral3", SMALL, {"own_head": no_own_head}, drop=("tie_word_embeddings",), tensors=as_published
    ),
    "ministral": Variant(
        "ministral", WINDOWS, {"edge": {"sliding_window": 21}, "layer_types": {"layer_types": [SLIDING, SLIDING]}}
    ),
    # As in Ministral-8B-Instruct-2410.
    "ministral_as_mistral": Variant("ministral", WINDOWS, spelling={"model_type": "mistral"}),
}


class TestMinistral(FamilyTests):
    variants = VARIANTS
    refused = (
        (
            "mistral3",
            {"text_config": {"model_type": "mistral4"}},
            'text_config: model_type "mistral4" is not supported',
        ),
        ("ministral3", rope(llama_4_scaling_beta=-1.0), "rope_parameters.llama_4_scaling_beta must be from"),
        ("ministral3", WINDOWS, "layer_types is not supported"),
    )
