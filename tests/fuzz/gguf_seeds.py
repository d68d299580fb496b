"""The smallest whole GGUF model of each architecture, with each kind of tokenizer among them."""

import sys
import tempfile
from pathlib import Path

WIDTH = 4
HEAD = 2
INNER = 32  # one quantised block
PIECES = {"<unk>": 2, "<s>": 3, "</s>": 3, "  ": 4, "<0x0A>": 6, "[PAD5]": 5, "▁": 1, "a": 1, "b": 1, "ab": 1}
SHAPE = {
    ".block_count": 1,
    ".context_length": 64,
    ".embedding_length": WIDTH,
    ".feed_forward_length": INNER,
    ".attention.head_count": WIDTH // HEAD,
    ".attention.layer_norm_rms_epsilon": 1e-5,
}
ORIGINAL = {".rope.scaling.original_context_length": 16}
COUNTS = {".expert_count": 2, ".expert_used_count": 1, ".expert_feed_forward_length": INNER}


def square(prefix, names):
    return {f"{prefix}{name}.weight": (WIDTH, WIDTH) for name in names.split()}


def vectors(prefix, names, kind="weight"):
    return {f"{prefix}{name}.{kind}": (WIDTH,) for name in names.split()}


def feed_forward(prefix, **ups):
    shapes = {f"{prefix}ffn_{name}.weight": (parts * INNER, WIDTH) for name, parts in ups.items()}
    return shapes | {f"{prefix}ffn_down.weight": (WIDTH, INNER)} | vectors(prefix, "attn_norm ffn_norm")


def with_experts(prefix, shapes):
    """Turns the feed-forward among `shapes` into two experts."""
    dense = [f"{prefix}ffn_{part}.weight" for part in ["gate", "up", "down"]]
    experts = {name.replace(".weight", "_exps.weight"): (2, *shapes[name]) for name in dense}
    others = {name: shape for name, shape in shapes.items() if name not in dense}
    return others | experts | {f"{prefix}ffn_gate_inp.weight": (2, WIDTH)}


def with_shared_expert(prefix, shapes):
    """As with_experts, and the feed-forward also becomes the shared expert."""
    parts = ["gate", "up", "down"]
    shared = {f"{prefix}ffn_{part}_shexp.weight": shapes[f"{prefix}ffn_{part}.weight"] for part in parts}
    return with_experts(prefix, shapes) | shared | vectors(prefix, "ffn_gate_inp_shexp")


def recurrent_models(attention):
    """Each has a recurrent layer after the `attention` of Qwen3."""
    at = "blk.1."
    both = attention | feed_forward(at, gate=1, up=1)
    qwen = {name.replace("ffn_norm", "post_attention_norm"): shape for name, shape in both.items()}
    qwen |= {"blk.0.attn_q.weight": (2 * WIDTH, WIDTH), f"{at}attn_qkv_gate.weight": (4 + 2 * WIDTH, WIDTH)}
    qwen |= {f"{at}ssm_conv1d.weight": (4 + WIDTH, 2), f"{at}ssm_norm.weight": (2,)} | square(at, "ssm_ba ssm_out")
    sizes = {"conv_kernel": 2, "state_size": 2, "group_count": 1, "time_step_rank": 2, "inner_size": WIDTH}
    keys = {f".ssm.{key}": size for key, size in sizes.items()} | {".attention.recurrent_layers": [False, True]}
    keys[".block_count"] = 2
    qwen |= {f"{at}ssm_a": (2,), f"{at}ssm_dt.bias": (2,)}
    yield "qwen35", keys, qwen
    keys = keys | COUNTS | {".expert_shared_feed_forward_length": INNER}
    for architecture in ["qwen35moe", "qwen3next"]:
        yield architecture, keys, with_shared_expert("blk.0.", with_shared_expert(at, qwen))
    lfm2 = {name.replace("output_norm", "token_embd_norm"): shape for name, shape in both.items()}
    lfm2 |= {f"{at}shortconv.in_proj.weight": (3 * WIDTH, WIDTH)} | square(f"{at}shortconv.", "conv out_proj")
    keys = {".block_count": 2, ".attention.head_count_kv": [2, 0], ".shortconv.l_cache": WIDTH}
    yield "lfm2", keys, lfm2
    keys = keys | COUNTS | {".leading_dense_block_count": 1, ".expert_gating_func": 2}
    yield "lfm2moe", keys, with_experts(at, lfm2) | {f"{at}exp_probs_b.bias": (2,)}


def models():
    """The architecture, its own keys and the shapes of its tensors."""
    at = "blk.0."
    base = vectors("", "output_norm") | square(at, "attn_output")
    llama = base | square(at, "attn_q attn_k attn_v") | feed_forward(at, gate=1, up=1)
    yarn = ORIGINAL | {".rope.scaling.type": "yarn", ".rope.scaling.factor": 4.0}
    yield (
        "llama",
        yarn,
        llama | {"rope_freqs.weight": (HEAD // 2,)} | vectors(at, "attn_q attn_k attn_v attn_output", "bias"),
    )
    yield "qwen2", {"general.sampling.temp": 0.5}, llama | vectors(at, "attn_q attn_k attn_v", "bias")
    qwen3 = llama | {f"{at}attn_{name}_norm.weight": (HEAD,) for name in "qk"}
    yield "qwen3", {".rope.freq_base": 1e6}, qwen3 | {"output.weight": (len(PIECES), WIDTH)}
    yield from recurrent_models(qwen3)
    multipliers = {".logit_scale": 2.0, ".residual_scale": 0.5}
    yield "granite", multipliers, llama
    yield "granitemoe", multipliers | COUNTS, with_experts(at, llama)
    yield "qwen3moe", COUNTS, with_experts(at, qwen3)
    yield "mistral3", yarn | {".attention.temperature_scale": 0.1, ".rope.scaling.yarn_log_multiplier": 1.0}, llama
    gpt_oss = {
        name.replace("ffn_norm", "post_attention_norm"): shape for name, shape in with_experts(at, llama).items()
    }
    gpt_oss |= {name.replace("weight", "bias"): shape[:-1] for name, shape in gpt_oss.items() if len(shape) > 1}
    gpt_oss[f"{at}attn_sinks.weight"] = (WIDTH // HEAD,)
    yield "gpt-oss", yarn | COUNTS | {".attention.sliding_window": 8, ".rope.freq_base": 1e5}, gpt_oss
    window = {".attention.sliding_window": 8, ".attention.sliding_window_pattern": [True]}
    yield "gemma3", window, qwen3 | vectors(at, "post_attention_norm post_ffw_norm")
    heads = {".attention.key_length_swa": HEAD, ".attention.sliding_window_pattern": [False]}
    heads[".attention.head_count_kv"] = WIDTH // HEAD
    gemma4 = qwen3 | vectors(at, "post_attention_norm post_ffw_norm")
    gemma4 |= {"rope_freqs.weight": (HEAD // 2,), f"{at}layer_output_scale.weight": (1,)}
    yield "gemma4", window | heads | {".embedding_length_per_layer_input": 0}, gemma4
    fused = base | {f"{at}attn_qkv.weight": (3 * WIDTH, WIDTH)}
    factors = {f"rope_factors_{length}.weight": (1,) for length in ["short", "long"]}
    yield "phi3", ORIGINAL | {".rope.dimension_count": HEAD}, fused | feed_forward(at, up=2) | factors
    gpt2 = fused | feed_forward(at, up=1)
    biases = {name.replace("weight", "bias"): shape[:1] for name, shape in gpt2.items()}
    yield "gpt2", {".context_length": 2}, gpt2 | biases | {"position_embd.weight": (2, WIDTH)}
    t5 = square("dec.blk.0.cross_attn_", "q k v o") | vectors(f"dec.{at}", "cross_attn_norm")
    for stack in ["enc.", "dec."]:
        t5 |= square(f"{stack}{at}attn_", "q k v o") | feed_forward(stack + at, up=1) | vectors(stack, "output_norm")
        t5[f"{stack}{at}attn_rel_b.weight"] = (8, WIDTH // HEAD)
    yield "t5", {".attention.relative_buckets_count": 8}, t5


def files(charsmap):
    sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
    import numpy as np
    from gguf_files import File, Type, random_blocks, tokenizer_keys

    pieces = {"tokens": list(PIECES), "token_type": list(PIECES.values()), "bos_token_id": 1, "eos_token_id": 2}
    scored = pieces | {"scores": [-float(i) for i in range(len(PIECES))]}
    tokenizers = {
        **dict.fromkeys(["llama", "gemma3", "phi3"], scored | {"model": "llama"}),
        "t5": scored | {"model": "t5", "precompiled_charsmap": charsmap},
    }
    for architecture, keys, shapes in models():
        tensors = {"token_embd.weight": np.ones((len(PIECES), WIDTH), np.float16)}
        for name, shape in shapes.items():
            if shape == (WIDTH, INNER):
                tensors[name] = random_blocks(Type.Q4_0, shape, np.random.default_rng(0)), Type.Q4_0
            else:
                tensors[name] = np.ones(shape, np.float32)
        tokenizer = tokenizers.get(architecture, pieces | {"model": "gpt2", "pre": "qwen2", "merges": ["a b"]})
        with tempfile.TemporaryDirectory() as folder:
            file = File(architecture, SHAPE | keys | tokenizer_keys(**tokenizer), tensors)
            yield file.write(Path(folder) / "seed.gguf", alignment=8).read_bytes()
