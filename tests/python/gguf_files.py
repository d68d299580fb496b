"""GGUF files written by the `gguf` package, laid out as llama.cpp's converter lays them out."""

import json
import math
from dataclasses import dataclass, field

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import TokenType

ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3", "qwen3_moe": "qwen3moe"}
INTERLEAVED = ("llama", "mistral", "granite", "granitemoe")

# Where a block holds its half-precision scales.
SCALES = {Type.Q2_K: [80, 82], Type.Q3_K: [108], Type.Q6_K: [208], Type.MXFP4: []}
SCALES |= dict.fromkeys([Type.Q4_1, Type.Q5_1, Type.Q4_K, Type.Q5_K], [0, 2])


@dataclass
class File:
    """Tests change `keys` and `tensors` before they write. A leading dot stands for the architecture's prefix."""

    architecture: str = "llama"
    keys: dict = field(default_factory=dict)
    tensors: dict = field(default_factory=dict)  # an array of floats, or (bytes by row, type)

    def write(self, path, alignment=None, **options):
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        if alignment:
            writer.data_alignment = alignment  # The writer's own method takes only powers of two.
            writer.add_uint32("general.alignment", alignment)
        for key, value in self.keys.items():
            name = self.architecture + key if key.startswith(".") else key
            if isinstance(value, bytes):
                writer.add_array(name, value)
            elif isinstance(value, int) and not isinstance(value, bool):
                writer.add_uint32(name, value)
            elif value is not None:
                writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
        for name, tensor in self.tensors.items():
            if tensor is not None:
                data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
                writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def changed(self, keys=None, tensors=None):
        """A value of None removes that key or tensor."""
        return File(self.architecture, self.keys | (keys or {}), self.tensors | (tensors or {}))


def random_blocks(kind, shape, rng, scale=1.0):
    """Any bytes are a valid block, once its scales are finite."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (shape[0] * shape[1] // values, size), dtype=np.uint8)
    for at in SCALES.get(kind, [0]):
        blocks[:, at : at + 2] = rng.normal(0, scale, (len(blocks), 1)).astype(np.float16).view(np.uint8)
    if kind == Type.MXFP4:
        blocks[:, 0] = 128 + round(math.log2(scale)) + rng.integers(-2, 2, len(blocks))
    return blocks.reshape(shape[0], -1)


def byte_level_keys(tokenizer, pre, **more):
    """From a tokenizer of the `tokenizers` package."""
    spec = json.loads(tokenizer.to_str())
    added = {token["id"]: token["special"] for token in spec["added_tokens"]}
    kinds = {True: TokenType.CONTROL, False: TokenType.USER_DEFINED, None: TokenType.NORMAL}
    ids = range(tokenizer.get_vocab_size())
    return tokenizer_keys(
        model="gpt2",
        pre=pre,
        tokens=[tokenizer.id_to_token(i) for i in ids],
        token_type=[int(kinds[added.get(i)]) for i in ids],
        merges=[" ".join(pair) for pair in spec["model"]["merges"]],
        **more,
    )


def tokenizer_keys(**keys):
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def rope_keys(model, head_dim):
    """The keys and tensors for a model's rope. Llama 3's factors are found from transformers' own frequencies."""
    config = model.config
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    rotated = int(head_dim * rope.get("partial_rotary_factor", 1))
    keys, tensors = {".rope.freq_base": float(rope["rope_theta"]), ".rope.dimension_count": rotated}, {}
    if "sliding_attention" in config.rope_parameters:
        keys[".rope.freq_base_swa"] = float(config.rope_parameters["sliding_attention"]["rope_theta"])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** (-np.arange(0, rotated, 2) / rotated)
        tensors["rope_freqs.weight"] = (plain / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32)
    elif rope["rope_type"] == "longrope":
        keys[".rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
        keys[".rope.scaling.attn_factor"] = float(rope["attention_factor"])
        for length in ["short", "long"]:
            tensors[f"rope_factors_{length}.weight"] = np.array(rope[f"{length}_factor"], np.float32)
    elif rope["rope_type"] != "default":
        keys[".rope.scaling.type"] = rope["rope_type"]
        keys[".rope.scaling.factor"] = rope["factor"]
        keys[".rope.scaling.original_context_length"] = rope.get("original_max_position_embeddings")
        if "attention_factor" in rope:  # the form that llama.cpp reads: a multiplier of YaRN's usual gain
            keys[".rope.scaling.attn_factor"] = rope["attention_factor"] / (1 + 0.1 * math.log(rope["factor"]))
        keys |= {f".rope.scaling.yarn_{name}": rope.get(name) for name in ["beta_fast", "beta_slow"]}
    return keys, tensors


def shape_keys(model):
    config = model.config
    keys = {
        ".block_count": config.num_hidden_layers,
        ".embedding_length": config.hidden_size,
        ".attention.head_count": config.num_attention_heads,
    }
    if config.model_type == "gpt2":
        keys |= {".context_length": config.n_positions, ".feed_forward_length": config.n_inner}
        return keys | {".attention.layer_norm_epsilon": config.layer_norm_epsilon}, {}
    if config.model_type == "t5":
        keys |= {".context_length": 512, ".feed_forward_length": config.d_ff, ".attention.key_length": config.d_kv}
        keys |= {".decoder_block_count": config.num_decoder_layers}
        keys |= {".attention.relative_buckets_count": config.relative_attention_num_buckets}
        keys |= {".decoder_start_token_id": config.decoder_start_token_id}
        return keys | {".attention.layer_norm_rms_epsilon": config.layer_norm_epsilon}, {}
    head_dim = getattr(config, "head_dim", None)
    keys |= {
        ".context_length": config.max_position_embeddings,
        ".feed_forward_length": config.intermediate_size,
        ".attention.head_count_kv": config.num_key_value_heads,
        ".attention.key_length": head_dim,
        ".attention.value_length": head_dim,
        ".attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        ".attention.sliding_window": getattr(config, "sliding_window", None),
        ".expert_count": getattr(config, "num_local_experts", None),
        ".expert_used_count": getattr(config, "num_experts_per_tok", None),
        ".expert_feed_forward_length": getattr(config, "moe_intermediate_size", None),
        ".attention.scale": getattr(config, "attention_multiplier", None),
        ".embedding_scale": getattr(config, "embedding_multiplier", None),
        ".residual_scale": getattr(config, "residual_multiplier", None),
        ".logit_scale": getattr(config, "logits_scaling", None),
    }
    rope, tensors = rope_keys(model, head_dim or config.hidden_size // config.num_attention_heads)
    return keys | rope, tensors


def stored_names(model):
    """transformers' parameters, each tied one once, under GGUF's names."""
    architecture = ARCHITECTURES.get(model.config.model_type, model.config.model_type)
    number = next(number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, model.config.num_hidden_layers)
    stored = {}
    for name, weight in model.named_parameters():
        if weight.ndim == 3:
            parts = ["gate", "up"] if name.endswith("gate_up_proj") else ["down"]
            for part, values in zip(parts, weight.chunk(len(parts), 1), strict=True):
                stored[f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight"] = values
        else:
            published = name.replace("router.weight", "router.layer.weight")
            stored[names.get_name(published, (".weight", ".bias"))] = weight
    return stored


def interleave(model, name, rows):
    """What the converter does to Llama's queries and keys. With `rows` the indices, also what undoes it."""
    config = model.config
    if config.model_type not in INTERLEAVED or not ("attn_q." in name or "attn_k." in name):
        return rows
    return (
        rows.reshape(-1, 2, model.model.layers[0].self_attn.head_dim // 2, *rows.shape[1:])
        .swapaxes(1, 2)
        .reshape(rows.shape)
    )


def from_model(model):
    """The model in F32, with the tiny models' tokenizer and template."""
    import tiny_models as tm  # not at the top, since torch takes seconds to load

    family = model.config.model_type
    keys, tensors = shape_keys(model)
    for name, weight in stored_names(model).items():
        values = interleave(model, name, weight.detach().numpy())
        if family == "gpt2" and name.startswith("blk."):
            values = values.T
        if family == "gemma3_text" and name.endswith("norm.weight"):
            values = values + 1
        tensors[name] = np.array(values, order="C")
    keys |= byte_level_keys(
        tm.tokenizer().backend_tokenizer, "gpt-2", bos_token_id=tm.BOS, eos_token_id=tm.EOS, add_bos_token=True
    )
    return File(ARCHITECTURES.get(family, family), keys | {"tokenizer.chat_template": tm.TEMPLATE}, tensors)
