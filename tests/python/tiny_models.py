"""Tiny models saved by transformers, and transformers' own answers for them."""

import copy
import functools
import json
import random
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

TOLERANCE = 1e-3  # on a logprob, with float weights and f32 KV
VOCAB = 331
BOS, EOS, TURN = 0, 1, 2
TEXT = (
    "The hare ran ahead and slept under a tree, while the tortoise walked on and on. When the hare woke, the sun was "
    "low and the race was over. A guess that is checked costs little, and a guess that is right saves a whole step."
)
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<turn>{{ message.role }}\n{{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)

# No size is a multiple of a vector or of a quantisation block.
COMMON = {"vocab_size": VOCAB, "bos_token_id": BOS, "eos_token_id": EOS}
GPT2_SHAPE = {"n_embd": 72, "n_inner": 100, "n_layer": 2, "n_head": 6, "n_positions": 256}
LLAMA_SHAPE = {
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "tie_word_embeddings": False,
}
# Each of Granite's multipliers differs from its neutral value, and from the others.
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
    "tie_word_embeddings": True,
}
GRANITE_MOE = GRANITE | {"num_local_experts": 7, "num_experts_per_tok": 3}
QWEN3_MOE = {
    "head_dim": 20,
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 44,
    "norm_topk_prob": True,
}
GPT_OSS = {"head_dim": 20, "num_local_experts": 7, "num_experts_per_tok": 3, "sliding_window": 20}
MINISTRAL3_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1000.0,
    "factor": 8.0,
    "original_max_position_embeddings": 32,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}
MINISTRAL3 = {"head_dim": 20, "rope_parameters": MINISTRAL3_ROPE}
QWEN3_5 = {
    "num_hidden_layers": 4,
    "head_dim": 24,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 14,
    "linear_value_head_dim": 37,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [1, 1, 1],
        "mrope_interleaved": True,
    },
}
QWEN3_5_MOE = QWEN3_5 | {
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 44,
    "shared_expert_intermediate_size": 28,
}
QWEN3_NEXT = QWEN3_5_MOE | {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}
QWEN3_5_VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "num_position_embeddings": 4}
LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"], "block_multiple_of": 20}
LFM2_MOE = LFM2 | {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 44, "num_dense_layers": 1}
GEMMA3_VISION = {
    "vision_config": {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 8,
        "patch_size": 4,
    },
    "mm_tokens_per_image": 1,
}


@functools.cache
def tokenizer(text=TEXT):
    """Byte-level BPE of VOCAB tokens that puts BOS in front of raw text."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB,
        special_tokens=["<s>", "</s>", "<turn>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    inner.train_from_iterator([text], trainer)
    assert inner.get_vocab_size() == VOCAB
    inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", BOS)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def random_ids(count, seed=0):
    return random.Random(seed).choices(range(TURN + 1, VOCAB), k=count)


def auto_class(family):
    is_wrapper = family in ("mistral3", "qwen3_5", "qwen3_5_moe")
    return transformers.AutoModelForImageTextToText if is_wrapper else transformers.AutoModelForCausalLM


@torch.no_grad()
def build(family="llama", seed=0, **config):
    """A model in which every weight matters. At transformers' own initialisation even deleting RoPE barely shows."""
    shape = GPT2_SHAPE if family == "gpt2" else LLAMA_SHAPE
    config = copy.deepcopy(COMMON | shape | config)
    if family == "gemma3":
        config = {"text_config": config, "tie_word_embeddings": config["tie_word_embeddings"]} | GEMMA3_VISION
    if family == "mistral3":
        vision = GEMMA3_VISION["vision_config"] | {"model_type": "pixtral"}
        config = {"text_config": config, "vision_config": vision, "tie_word_embeddings": config["tie_word_embeddings"]}
    if family in ("qwen3_5", "qwen3_5_moe"):
        tied = config["tie_word_embeddings"]
        config = {"text_config": config, "vision_config": dict(QWEN3_5_VISION), "tie_word_embeddings": tied}
    settings = transformers.AutoConfig.for_model(family, **config)
    model = auto_class(family).from_config(settings).eval()
    generator = torch.Generator().manual_seed(seed)
    for name, weight in model.named_parameters():
        weight.normal_(generator=generator)
        if weight.ndim >= 2:
            weight /= weight.shape[0 if ".c_" in name else -1] ** 0.5  # GPT-2 stores its projections transposed
        elif name.endswith("A_log"):
            weight.copy_(torch.linspace(-5, 0.5, len(weight)))  # from a long memory to a short one
        else:
            adds_one = family.startswith(("gemma", "qwen3_5", "qwen3_next")) and "linear_attn" not in name
            weight.mul_(0.3).add_(0 if name.endswith("bias") or adds_one else 1)
    for name, buffer in model.named_buffers():
        if name.endswith("expert_bias"):
            buffer.normal_(std=0.1, generator=generator)
    return model


def save(folder, model=None, text=TEXT, **options):
    (model or build()).save_pretrained(folder, **options)
    tokenizer(text).save_pretrained(folder)
    return folder


def save_scripted(folder, text, loop=False, **config):
    """A model that answers any prompt with `text`, a byte a token, and then ends or starts again."""
    alphabet = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)[0][0]
    script = tokenizer().convert_tokens_to_ids(list(alphabet))
    return save_reciting(folder, script, loop, **config)


@torch.no_grad()
def save_reciting(folder, script, loop=False, **config):
    """The same for a list of ids."""
    assert len(set(script)) == len(script), "each token decides the next, so none may repeat"
    model = build(**config)
    for weight in model.parameters():
        weight.zero_()
    model.model.norm.weight += 1
    states = torch.eye(model.config.hidden_size)
    model.model.embed_tokens.weight[:] = states[0]
    model.model.embed_tokens.weight[script] = states[1 : len(script) + 1]
    for state, token in zip(states, [*script, script[0] if loop else EOS], strict=False):
        model.lm_head.weight[token] += 4 * state
    return save(folder, model)


def edit_json(path, drop=(), **changes):
    content = {key: value for key, value in json.loads(path.read_text()).items() if key not in drop}
    path.write_text(json.dumps(content | changes))


def edit_tensors(folder, change):
    """Rewrites the weights as change(tensors) returns them."""
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(change(tensors), path, metadata={"format": "pt"})


def oracle(folder):
    family = json.loads((Path(folder) / "config.json").read_text())["model_type"]
    model = auto_class(family).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    return model.eval()


@torch.no_grad()
def logprobs(model, ids):
    """Row i is the distribution of the token after ids[i]."""
    return model(torch.tensor([ids[:-1]]), use_cache=False).logits[0].log_softmax(-1)


def errors(model, result):
    """The distance from the model of every logprob in a result that has both kinds, the top ones included."""
    ids = result["prompt_tokens"] + result["tokens"]
    reported = result["prompt_logprobs"] + result["logprobs"]
    assert [position["token"] for position in reported] == ids[1:]
    found = []
    for position, row in zip(reported, logprobs(model, ids), strict=True):
        for token, logprob in [(position["token"], position["logprob"]), *position["top"]]:
            found.append(abs(logprob - row[token].item()))
    return torch.tensor(found)


def greedy(model, ids, count, **settings):
    """Exactly `count` tokens, as with --ignore-eos."""
    out = model.generate(
        torch.tensor([ids]), max_new_tokens=count, do_sample=False, eos_token_id=-1, pad_token_id=BOS, **settings
    )
    return out[0, len(ids) :].tolist()
