"""Every tokenizer.ggml.pre name in llama.cpp's source, against `tokenizers` with the patterns from that source."""

import json
import os
import re
from pathlib import Path

import pytest
from gguf_files import File, byte_level_keys
from tokenizer_support import Driver, sample
from tokenizers import Regex, Tokenizer, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

CHECKOUT = Path(os.environ.get("BRINCO_LLAMA_CPP", ""))
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHECKOUT.name, reason="needs BRINCO_LLAMA_CPP")]

SOURCE = (CHECKOUT / "src/llama-vocab.cpp").read_text() if CHECKOUT.name else ""
NAMES = sorted(set(re.findall(r'tokenizer_pre == "(.+?)"', SOURCE)))

# Brinco applies NFC where the model does, and matches contractions in any case, which lets the long s count as "s".
MORE = ["1234567 a/\n/b DON'T it's", "12 1234 x12345y", "a" + " " * 23 + "b  \n", "<\u200ca [\u200cb", "IMGIMGABZ a`^b"]
TEXTS = [text for text in [*sample(200), *MORE * 5] if norm.NFC().normalize_str(text) == text and "\u017f" not in text]

# What llama.cpp's patterns stand for, where its regex engine needs a substitute or it splits with code of its own.
THOUSANDS = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"
ORIGINALS = {
    r"((?=[\p{L}\p{M}])([^a-z]))": r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"((?=[\p{L}\p{M}])([^A-Z]))": r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
    r"\p{AFMoE_digits}": THOUSANDS,
    r"\d{1,3}(?=(?:\d{3})*\b)": THOUSANDS,
    r"(?=(\d{3})+(?!\d))": THOUSANDS,
}


def settings_of(name):
    """The code that llama.cpp runs for a name."""
    return re.search(rf'if \([^{{;]*tokenizer_pre == "{re.escape(name)}"[^{{;]*\{{(.*?)\}} else', SOURCE, re.DOTALL)[1]


def splitter_of(kind):
    """The patterns of a pre-tokenizer type, and whether its vocabulary is byte-level."""
    switch = SOURCE[SOURCE.index("switch (vocab.get_pre_type())") :]
    code = switch[switch.index("default:" if kind == "DEFAULT" else f"_PRE_TYPE_{kind}:") :].split("break;")[0]
    literals = re.findall(r'//.*|("(?:[^"\\]|\\.)*")', code)
    patterns = [json.loads(literal) for literal in literals if literal]
    if kind == "KIMI_K2":
        patterns = re.findall(r"^// (\[\\p\{Han\}\]\+\|.*)", (CHECKOUT / "src/unicode.cpp").read_text(), re.MULTILINE)
    for substitute, original in ORIGINALS.items():
        patterns = [pattern.replace(substitute, original) for pattern in patterns]
    # llama.cpp's code for GPT-2's pattern also takes a last single space.
    patterns = [pattern + r"|\s+" if pattern.endswith(r"]+|\s+(?!\S)") else pattern for pattern in patterns]
    assert patterns
    return patterns, "byte_encode = false" not in code


def train(step, **options):
    """Merges that cross every word boundary, so that a missed boundary changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = step
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=2500, show_progress=False, **options))
    spec = json.loads(tokenizer.to_str())["model"]
    merges = [tuple(pair) for pair in spec["merges"] if " " not in "".join(pair)]  # GGUF joins a pair with a space
    # Only ignore_merges can reach this token.
    return spec["vocab"] | {"tortoise": len(spec["vocab"])}, merges


@pytest.fixture(scope="module")
def vocabularies():
    marked, merges = train(pre.Metaspace(prepend_scheme="never", split=False), limit_alphabet=400)
    for byte in range(256):
        marked.setdefault(f"<0x{byte:02X}>", len(marked))
    return {
        "bytes": train(pre.ByteLevel(False, use_regex=False), initial_alphabet=pre.ByteLevel.alphabet()),
        "marks": (marked, merges),
        "plain": train(None, limit_alphabet=400),
    }


def oracle_for(name, vocabularies):
    settings = settings_of(name)
    kind = re.search(r"_PRE_TYPE_(\w+)", settings)[1]
    patterns, byte_level = splitter_of(kind)
    marks = "escape_whitespaces = true" in settings
    vocabulary = vocabularies["bytes" if byte_level else "marks" if marks else "plain"]
    unknown = {} if byte_level else {"unk_token": "a"}
    tokenizer = Tokenizer(
        models.BPE(*vocabulary, ignore_merges="ignore_merges = true" in settings, byte_fallback=marks, **unknown)
    )
    steps = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    # These have code of their own in llama.cpp's tokenizer sessions.
    steps = {"MMBERT": [pre.Metaspace()], "WHITESPACE": [pre.WhitespaceSplit()]}.get(kind, steps)
    tokenizer.normalizer = {
        "SOPRANO": norm.Sequence([norm.Lowercase(), norm.Replace(Regex(r"\s+"), " ")]),
        "NEMOTRON_3_5_EMBD": norm.Sequence([norm.Replace("[\u200c", "["), norm.Replace("<\u200c", "<")]),
    }.get(kind, norm.Replace(" ", "▁") if marks else None)
    tokenizer.pre_tokenizer = pre.Sequence(steps + [pre.ByteLevel(False, use_regex=False)] * byte_level)
    tokenizer.add_special_tokens(["<s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    if "add_bos = true" in settings or kind == "GEMMA4":
        first = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=first)
    return tokenizer


def test_the_source_has_the_names():
    assert len(NAMES) > 90 and {"falcon3", "qwen35", "default"} <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_scheme(build_dir, tmp_path, vocabularies, name):
    oracle = oracle_for(name, vocabularies)
    ids = {"bos_token_id": oracle.token_to_id("<s>"), "unknown_token_id": oracle.token_to_id("a")}
    path = File("llama", byte_level_keys(oracle, name, **ids)).write(tmp_path / "a.gguf")
    Driver(build_dir / "tokenizer_driver").compare(path, oracle, [*TEXTS, "tortoise"], decode=False)
