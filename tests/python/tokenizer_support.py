"""Texts to tokenize, and the comparison of tests/text/tokenizer/driver.cpp with an oracle."""

import functools
import importlib.metadata
import json
import random
import subprocess

import pytest
from tokenizers import Tokenizer, models
from tokenizers import pre_tokenizers as pre

SPECIAL = ["<s>", "</s>", "<unk>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
GAPS = ["", " ", "  ", "\n", "\n\n", " \n ", "\r\n", "\t", "\xa0", "\u180e", "\u3000"]
WORDS = (  # noqa: SIM905
    "the cat It's we'LL I'\u017f ΟΔΟΣ İstanbul ǅx straße naïve e\u0301 a\u0323\u0307 a\u0307\u0323 \u212b ﬁ ① ½ x² "
    "1 2024 3.14159 ٣٤٥ Ⅻ 你好 こんにちは 한국어 \u1112\u1161\u11ab 하\u11a7 नमस्ते สวัสดี مرحبا שָׁלוֹם Привет "
    "👩\u200d👩\u200d👧 👍🏽 🇪🇸 ❤\ufe0f 🫩 \U00031350 camelCase HTTPServer a_b x=f(y); ... -- // ▁ ▁▁a <0x41> Ġ "
    "\x00 \x04 \x1d \x7f \x85 \xad \ufeff \ufffd \U00040000 \U0010ffff <| <s"
).split(" ")
BLOCKS = [
    *[(0x20, 0x7E)] * 3,
    *[(0, 0xFF), (0x100, 0x2FF), (0x300, 0x36F), (0x370, 0x52F), (0x590, 0x8FF), (0x900, 0xDFF), (0xE00, 0xFFF)],
    *[(0x1100, 0x11FF), (0x1AB0, 0x1FFF), (0x2000, 0x2BFF), (0x3000, 0x33FF), (0x4E00, 0x9FFF), (0xAC00, 0xD7FF)],
    *[(0xF900, 0xFFFF), (0x10000, 0x11FFF), (0x1D400, 0x1D7FF), (0x1F300, 0x1FAFF), (0x20000, 0x323AF)],
]


@functools.cache
def sample(count, extra=()):
    """Chosen hard cases, then `count` seeded strings in many scripts."""
    tokens = [*SPECIAL, *extra]
    texts = [*GAPS, *WORDS, *(f"{a}{gap}{t}{gap}{a}" for t in tokens for gap in GAPS for a in ("", "a", t))]
    rng = random.Random(count)

    def part():
        if rng.random() < 0.7:
            return rng.choice(rng.choice([WORDS, WORDS, GAPS, GAPS, tokens])) * rng.choice([1, 1, 1, 2, 5])
        block = rng.choice(BLOCKS)
        return "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 6)))

    return texts + ["".join(part() for _ in range(rng.randint(1, 12))) for _ in range(count)]


def long_runs(size):
    units = [" ", "\n", " \n", "cat", "A", "7", "你", "\u0307\u0323", "<s>", "<|im_"]
    return [unit * (size // len(unit.encode())) for unit in units]


def auto_tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder).backend_tokenizer


def write(folder, **files):
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))


def revealing(step=None, normalizer=None):
    """A tokenizer whose ids show every byte and word boundary: each word starts with 0xFF, which UTF-8 never has."""
    vocab = {piece: i for i, piece in enumerate(sorted(pre.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocab, []))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(
        [*([step] if step else []), pre.ByteLevel(False, use_regex=False), pre.Metaspace("ÿ", split=False)]
    )
    return tokenizer


def every_character(frame):
    codes = [code for code in [*range(0x32400), *range(0xE0000, 0xE0200)] if not 0xD800 <= code < 0xE000]
    return ["".join(frame.format(chr(code)) for code in codes[at : at + 16]) for at in range(0, len(codes), 16)]


def packaged(package, path):
    try:
        return str(importlib.metadata.distribution(package).locate_file(path))
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"needs the package {package}")


class Driver:
    def __init__(self, program):
        self.program = program

    def run(self, folder, mode, lines=()):
        text = "".join(line.hex() + "\n" for line in lines)
        return subprocess.run([self.program, folder, mode], input=text, capture_output=True, text=True, timeout=300)

    def lines(self, folder, mode, lines=()):
        result = self.run(folder, mode, lines)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    def refusal(self, folder):
        result = self.run(folder, "encode")
        assert result.returncode == 1
        assert result.stderr.count("\n") == 1
        return result.stderr

    def compare(self, folder, oracle, texts, special=True, decode=True):
        lines = self.lines(folder, "encode-special" if special else "encode", [text.encode() for text in texts])
        # A reply continues a text, so the oracle decodes it after a first token.
        start = [oracle.token_to_id("a")]
        for text, line, expected in zip(texts, lines, oracle.encode_batch_fast(texts, False, special), strict=True):
            assert not line.startswith("!"), line
            ids, joined = line.split(",")
            same = [int(i) for i in ids.split()] == expected.ids
            assert same, f"{text[:200]!a}: {ids[:400]} against {expected.ids[:80]}"
            if decode:
                same = "a" + bytes.fromhex(joined).decode(errors="replace") == oracle.decode(start + expected.ids)
                assert same, ascii(text[:200])

    def check(self, folder, tokenizer, texts=None, **options):
        """Saves a tokenizer, and compares us with what `tokenizers` reads back."""
        text = json.dumps(tokenizer) if isinstance(tokenizer, dict) else tokenizer.to_str()
        (folder / "tokenizer.json").write_text(text, encoding="utf-8")
        oracle = Tokenizer.from_str(text)
        self.compare(folder, oracle, texts or sample(300), **options)
        return oracle

    def compare_vocabulary(self, folder, oracle):
        rows = [line.split(",") for line in self.lines(folder, "vocabulary")]
        pieces = {token: piece for piece, token in oracle.get_vocab().items()}
        assert len(rows) == max(pieces) + 3
        for token, (piece, data, found) in enumerate(rows, -1):
            assert (bytes.fromhex(piece).decode(), int(found)) == (
                (pieces[token], token) if token in pieces else ("", -1)
            )
            expected = oracle.decode([oracle.token_to_id("a"), token])[1:] if token in pieces else ""
            assert bytes.fromhex(data).decode(errors="replace") == expected
