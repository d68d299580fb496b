"""GGUF files that llama.cpp's converter and quantiser wrote. Run with -rP to see the measured errors.

BRINCO_LLAMA_CPP names llama.cpp's source folder, which `scripts/test --slow` downloads. The tests of quantised files
also need its shared libraries and llama-quantize, built in build/bin there, and are skipped without them.
"""

import json
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import libllama
import pytest
import test_t5
import tiny_models as tm
import torch
import transformers
from huggingface_hub import hf_hub_download
from test_gguf import GEMMA, SCALED, rope
from test_scaled_weights import save_pair
from test_sentencepiece import gemma, trained
from tokenizer_support import Driver

CHECKOUT = Path(os.environ.get("BRINCO_LLAMA_CPP", ""))
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHECKOUT.name, reason="needs BRINCO_LLAMA_CPP")]
needs_build = pytest.mark.skipif(not (CHECKOUT / "build/bin").is_dir(), reason="needs a build of llama.cpp")

MARGIN = 1.2  # our error may be this many times llama.cpp's
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
ROOT = Path(__file__).parents[2]

# Wide enough for the K types.
WIDE = {"vocab_size": 2304, "hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
WIDE_T5 = {"vocab_size": 32128, "d_model": 256, "d_ff": 512, "d_kv": 64, "num_heads": 4}
LONG = {"short_factor": [1 + i / 8 for i in range(24)], "long_factor": [9.0] * 24, "partial_rotary_factor": 0.75}
TINY = {
    "llama": (
        "llama",
        WIDE | rope("llama3", **SCALED, low_freq_factor=1, high_freq_factor=4) | {"attention_bias": True},
    ),
    "mistral": ("mistral", WIDE | rope("linear", factor=2.0) | {"sliding_window": None, "head_dim": 128}),
    "qwen2": ("qwen2", WIDE | rope("yarn", **SCALED) | {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", WIDE),
    "gemma3": ("gemma3_text", WIDE | GEMMA | {"head_dim": 64, "query_pre_attn_scalar": 64}),
    "phi": (  # llama.cpp would look for the real special tokens in a model named "phi3"
        "phi3",
        WIDE
        | rope("longrope", **LONG, original_max_position_embeddings=1024)
        | {"pad_token_id": None, "original_max_position_embeddings": 1024, "max_position_embeddings": 4096},
    ),
    "granite": ("granite", WIDE | tm.GRANITE),
    "granitemoe": ("granitemoe", WIDE | tm.GRANITE_MOE),
    "qwen3moe": (
        "qwen3_moe",
        WIDE | tm.QWEN3_MOE | {"head_dim": 64, "moe_intermediate_size": 256, "vocab_size": 49152},
    ),
    "gpt-oss": (
        "gpt_oss",
        WIDE | tm.GPT_OSS | {"head_dim": 64, "vocab_size": 49152, "max_position_embeddings": 131072},
    ),
    "ministral3": ("ministral3", WIDE | tm.MINISTRAL3 | {"head_dim": 64}),
    "mistral3": ("mistral3", WIDE | tm.MINISTRAL3 | {"head_dim": 64, "model_type": "ministral3"}),
    "mistral-small": ("mistral3", WIDE | {"head_dim": 64, "model_type": "mistral", "sliding_window": None}),
    "gpt2": ("gpt2", {"vocab_size": 50257, "n_embd": 256, "n_inner": 1024, "n_head": 4, "n_ctx": 256}),
    "t5": ("t5", WIDE_T5),
    "t5-v1.1": ("t5", WIDE_T5 | test_t5.V1_1),
}

# Converts several models in one process, since the converter takes longer to start than to run.
CONVERT = """
import runpy, sys
sys.path.insert(0, ".")
for folder, target, kind in zip(*[iter(sys.argv[1:])] * 3):
    sys.argv = ["", folder, "--outfile", target, "--outtype", kind]
    runpy.run_path("convert_hf_to_gguf.py", run_name="__main__")
"""


def run(*command):
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, errors="replace", timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]


def quantise(source, kind):
    target = source.with_suffix(f".{kind}.gguf")
    run(CHECKOUT.resolve() / "build/bin/llama-quantize", source, target, kind, "2")
    return target


def save_tiny(folder, family, config):
    """Saves a tiny model with a tokenizer that the converter recognises."""
    if family == "t5":
        test_t5.save(folder, **config)
        for file in folder.glob("tokenizer*"):
            file.unlink()
        shutil.copy(hf_hub_download("google-t5/t5-small", "spiece.model"), folder)
        return
    tm.build(family, **config).save_pretrained(folder)
    if source := {"gpt2": "openai-community/gpt2", "qwen3_moe": SMOL, "gpt_oss": SMOL}.get(family):
        transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    else:
        model = gemma() if family == "gemma3_text" else trained(model_type="bpe", byte_fallback=True)
        (folder / "tokenizer.model").write_bytes(model)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    for name, (family, config) in TINY.items():
        save_tiny(folder / name, family, config)
    run(sys.executable, "-c", CONVERT, *(a for name in TINY for a in (folder / name, folder / f"{name}.gguf", "f32")))
    return folder


@pytest.fixture(scope="module")
def peer():
    return libllama.Library(CHECKOUT / "build/bin")


@torch.no_grad()
def mean_errors(brinco, peer, model, path, ids, *flags):
    """Our mean logprob error against `model`, and llama.cpp's unless `peer` is None.

    The mean covers the actual token and the five likeliest at each position.
    """
    if model.config.is_encoder_decoder:
        result = brinco.generate(path, ids, "--logprobs", 5, "-n", 100, "--ignore-eos", "--temperature", 1, *flags)
        source, positions, rows = ids, result["logprobs"], [0, *result["tokens"][:-1]]
        exact = model(input_ids=torch.tensor([ids]), decoder_input_ids=torch.tensor([rows])).logits[0].log_softmax(-1)
    else:
        result = brinco.generate(path, ids, "--logprobs", 5, "-n", 1, "--prompt-logprobs", *flags)
        source, positions, rows, exact = None, result["prompt_logprobs"], ids[:-1], tm.logprobs(model, ids)
    pairs = [[(position["token"], position["logprob"]), *position["top"]] for position in positions]
    tokens, ours = (torch.tensor([[pair[side] for pair in row] for row in pairs]) for side in (0, 1))
    measured = [ours]
    if peer:
        measured.append(torch.from_numpy(peer.logits(path, rows, source)).log_softmax(-1).gather(1, tokens))
    return [(logprobs - exact.gather(1, tokens)).abs().mean().item() for logprobs in measured]


def tiny_oracle(folder):
    return (test_t5 if folder.name.startswith("t5") else tm).oracle(folder)


@pytest.mark.parametrize("name", TINY)
def test_converted_tiny_model(brinco, converted, name):
    model, path = tiny_oracle(converted / name), converted / f"{name}.gguf"
    (error,) = mean_errors(brinco, None, model, path, tm.random_ids(200), "--kv", "f32", "--seed", 1)
    assert error < tm.TOLERANCE / 10


def test_converted_mxfp4_equals_its_folder(brinco, tmp_path):
    folder, _ = save_pair(tmp_path, "gpt_oss", vocab_size=49152)
    transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)
    path = tmp_path / "gpt-oss.gguf"
    run(sys.executable, "-c", CONVERT, folder, path, "f32")
    assert brinco.lines("inspect", path)[0]["parameters"] == brinco.lines("inspect", folder)[0]["parameters"]
    flags = ["--prompt-logprobs", "--logprobs", 3, "-n", 1]
    ours, expected = (brinco.generate(model, tm.random_ids(50), *flags) for model in (path, folder))
    assert ours["prompt_logprobs"] == expected["prompt_logprobs"]


# llama.cpp leaves out the original T5's scaling of the logits, so its error there is no standard to meet.
@needs_build
@pytest.mark.parametrize("name", [name for name in TINY if name != "t5"])
def test_quantised_tiny_model(brinco, peer, converted, name):
    model, path = tiny_oracle(converted / name), quantise(converted / f"{name}.gguf", "Q4_K_M")
    ours, theirs = mean_errors(brinco, peer, model, path, tm.random_ids(200), "--seed", 1)
    print(f"{name} Q4_K_M: {ours:.4f} against llama.cpp's {theirs:.4f}")
    assert ours <= MARGIN * theirs


@pytest.fixture(scope="module")
def smol(brinco, tmp_path_factory):
    brinco.run("inspect", SMOL)
    folder = brinco.lines("pull", SMOL, env={"HF_HUB_OFFLINE": "1"})[0]["folder"]
    path = tmp_path_factory.mktemp("smol") / "smol.gguf"
    run(sys.executable, "-c", CONVERT, folder, path, "bf16")
    return path, tm.oracle(folder)


def test_converted_model_equals_its_folder(brinco, smol):
    flags = ["-p", "Why is the sky blue?", "-n", 8, "--logprobs", 3]
    ours, expected = (brinco.lines("generate", "-m", model, *flags)[0] for model in (smol[0], SMOL))
    assert all(ours[key] == expected[key] for key in ["prompt_tokens", "text", "logprobs"])


def test_converted_granite_equals_its_folder(brinco, tmp_path):
    brinco.run("inspect", GRANITE)
    folder = brinco.lines("pull", GRANITE, env={"HF_HUB_OFFLINE": "1"})[0]["folder"]
    path = tmp_path / "granite.gguf"
    run(sys.executable, "-c", CONVERT, folder, path, "bf16")
    flags = ["--system", "Be brief.", "-p", "Why did it rain  in 1816?", "-n", 8, "--logprobs", 3, "--spec", "off"]
    ours, expected = (brinco.lines("generate", "-m", model, *flags)[0] for model in (path, GRANITE))
    path.unlink()  # pytest would keep its 2.7 GB
    assert all(ours[key] == expected[key] for key in ["prompt_tokens", "text", "logprobs"])


@needs_build
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "IQ4_XS"])
def test_quantised_real_model(brinco, peer, smol, kind):
    lines = (ROOT / "benchmarks/prompts.jsonl").read_text().splitlines()
    text = "\n\n".join([tm.TEXT, *(json.loads(line)["prompt"] for line in lines)])
    ids = brinco.lines("tokenize", "-m", smol[0], "--raw", stdin=text)[0]["tokens"][:300]
    assert len(ids) == 300
    ours, theirs = mean_errors(brinco, peer, smol[1], quantise(smol[0], kind), ids)
    print(f"SmolLM2-135M {kind}: {ours:.4f} against llama.cpp's {theirs:.4f}")
    assert ours <= MARGIN * theirs


# Every vocabulary that has expected ids, except BERT's.
VOCABULARIES = sorted({file.name.split(".")[0][len("ggml-vocab-") :] for file in CHECKOUT.glob("models/*.gguf.out")})


@pytest.mark.parametrize("name", [name for name in VOCABULARIES if name != "bert-bge"])
def test_real_vocabulary(build_dir, name):
    path = CHECKOUT / f"models/ggml-vocab-{name}.gguf"
    separator = b"\n__ggml_vocab_test__\n"
    texts = Path(f"{path}.inp").read_bytes().removesuffix(separator).split(separator)
    expected = [line.split() for line in Path(f"{path}.out").read_text().splitlines()]
    lines = Driver(build_dir / "tokenizer_driver").lines(path, "encode", texts)
    assert len(texts) > 40
    for text, line, ids in zip(texts, lines, expected, strict=True):
        # The tokenizer of Qwen3.5 in transformers applies NFC, which these ids were made without.
        if name != "qwen35" or unicodedata.is_normalized("NFC", text.decode()):
            assert line.split(",")[0].split() == ids, text
