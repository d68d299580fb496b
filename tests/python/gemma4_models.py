"""Tiny Gemma 4 models with the options of each published config, and a tokenizer that llama.cpp's converter takes."""

import copy

import tiny_models as tm
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers

FULL, SLIDING = "full_attention", "sliding_attention"
COMMON = {
    "head_dim": 12,
    "global_head_dim": 40,
    "sliding_window": 20,
    "final_logit_softcapping": 5.0,
    "tie_word_embeddings": True,
    "vocab_size_per_layer_input": tm.VOCAB,
}
# The layers that share read the later of two sliding layers.
E4B = COMMON | {
    "num_hidden_layers": 5,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
    "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": 10,
}
E2B = E4B | {"num_key_value_heads": 1, "use_double_wide_mlp": True}
DENSE = COMMON | {
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "use_bidirectional_attention": "vision",
}
A4B = DENSE | {"enable_moe_block": True, "num_experts": 7, "top_k_experts": 3, "moe_intermediate_size": 44}
PUBLISHED = {
    "E2B": ("gemma4", E2B),
    "E4B": ("gemma4", E4B),
    "12B": ("gemma4_unified", DENSE),
    "26B-A4B": ("gemma4", A4B),
    "31B": ("gemma4", DENSE | {"num_key_value_heads": 6, "num_global_key_value_heads": 2}),
}


@torch.no_grad()
def build(family, **config):
    """As tm.build. Gemma 4's norms add no 1, its scores are not scaled, and its layer scalars are not parameters."""
    config = copy.deepcopy(tm.COMMON | tm.LLAMA_SHAPE | config)
    if not family.endswith("_text"):
        config = {"text_config": config, "tie_word_embeddings": config["tie_word_embeddings"]}
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **config)).eval()
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        weight.normal_(generator=generator)
        if weight.ndim >= 2:
            weight /= weight.shape[-1] ** 0.5
        else:
            weight.mul_(0.3).add_(0 if name.endswith("bias") else 1)
        if name.endswith("q_norm.weight"):
            weight /= len(weight) ** 0.5
        if name.endswith("router.scale"):
            weight *= len(weight) ** 0.5
        if name.endswith("embed_tokens_per_layer.weight"):
            weight *= 2
    for name, scalar in model.named_buffers():
        if name.endswith("layer_scalar"):
            scalar.uniform_(0.4, 0.9, generator=generator)
    return model


def tokenizer():
    """BPE with byte fallback, which is what the converter asks of a Gemma 4. It has tm.VOCAB tokens."""
    letters = "▁abcdefghijklmnopqrstuvwxyz"
    merges = [(first, second) for first in "▁e" for second in letters[1:]]
    pieces = ["<bos>", "<eos>", "<pad>", *(f"<0x{byte:02X}>" for byte in range(256)), *letters]
    merges = merges[: tm.VOCAB - len(pieces)]
    pieces += ["".join(merge) for merge in merges]
    inner = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges, byte_fallback=True))
    inner.normalizer = normalizers.Replace(" ", "▁")
    inner.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<bos>", eos_token="<eos>", pad_token="<pad>"
    )
