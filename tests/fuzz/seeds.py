"""seeds.py TARGET FOLDER: writes a fuzz target's first inputs to FOLDER/seeds, and its words to FOLDER/dictionary."""

import json
import re
import runpy
import struct
import sys
from pathlib import Path

import gguf_seeds

ROOT = Path(__file__).parents[2]


def joined(*sections):
    """One input, as fuzz.h splits it. A section is bytes, text, or a value to write as JSON."""
    texts = [json.dumps(part, separators=(",", ":")) if isinstance(part, dict) else part for part in sections]
    return b"\n@@@\n".join(text.encode() if isinstance(text, str) else text for text in texts)


def safetensors():
    header = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]},
        "b": {"dtype": "BF16", "shape": [], "data_offsets": [8, 10]},
        "c": {"dtype": "F16", "shape": [0, 4294967296], "data_offsets": [10, 10]},
        "d": {"dtype": "I8", "shape": [2], "data_offsets": [10, 12]},
    }
    yield struct.pack("<Q", len(joined(header))) + joined(header) + bytes(12)
    yield joined(header, bytes(12))
    yield joined(header, bytes(12), {"weight_map": {"a": "shard", "b": "shard"}})
    scaled = {
        "a": {"dtype": "F8_E4M3", "shape": [2, 64], "data_offsets": [0, 128]},
        "a_scale_inv": {"dtype": "F16", "shape": [2, 1], "data_offsets": [128, 132]},
        "b_blocks": {"dtype": "U8", "shape": [2, 1, 16], "data_offsets": [132, 164]},
        "b_scales": {"dtype": "U8", "shape": [2, 1], "data_offsets": [164, 166]},
    }
    yield joined(scaled, bytes(166))


def template():
    for path in sorted((ROOT / "tests/text/template").glob("*.txt")):
        for line in path.read_text(encoding="utf-8").split("\n"):
            if line and not line.startswith("##"):
                yield line.split(" => ")[0].translate(str.maketrans("⏎␍⇥", "\n\r\t")).encode()
    yield joined("{{ table | tojson }}{{ table }}{{ messages[1].content | title }}", {"a": [1e22, -1, "é"]}, "ǆ ß")


def charsmap():
    """A trie with the one key "b", for the replacement " é"."""
    edge = ord("b") | 0x100 | 3 << 10
    return struct.pack("<4I500x", 512, (ord("b") ^ 1) << 10, edge, 1 << 31) + " é\0".encode()


def model_files():
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    for algorithm in (1, 2):
        model = ModelProto()
        kinds = {"<unk>": 2, "<s>": 3, "</s>": 3, "▁▁": 4, "cat": 4, "x": 5, "<0x0A>": 6}
        for rank, piece in enumerate([*kinds, "▁a", "ab", "▁ab", "▁", "a", "b"]):
            model.pieces.add(piece=piece, score=-rank // 2, type=kinds.get(piece, 1))
        model.trainer_spec.model_type, model.trainer_spec.byte_fallback = algorithm, True
        model.normalizer_spec.precompiled_charsmap = charsmap()
        model.normalizer_spec.add_dummy_prefix = model.normalizer_spec.remove_extra_whitespaces = True
        yield model.SerializeToString()


def json_files():
    from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors
    from tokenizers import normalizers as norm
    from tokenizers import pre_tokenizers as pre

    pieces = ["<unk>", "a", "b", "ab", "▁", "Ġ", "<0x0A>"]
    ids = {piece: i for i, piece in enumerate(pieces)}
    pattern = Regex(r"(?i:'s)|[^\r\n\p{L}]?\p{L}+|[\x{20}\u00e9[\w]]{,3}|\s+(?!\S)|(?<=a)\d*")
    stages = [
        (norm.NFKC(), pre.ByteLevel(), decoders.ByteLevel()),
        (norm.Replace(Regex(" {2,}"), " "), pre.Split(pattern, "merged_with_next"), None),
        (norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]), pre.Digits(), decoders.Replace("▁", " ")),
        (norm.Strip(), pre.Metaspace(prepend_scheme="first"), decoders.Metaspace()),
        (
            norm.Precompiled(charsmap()),
            pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
            decoders.Sequence([decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]),
        ),
    ]
    for steps in stages:
        bpe = models.BPE(ids, [("a", "b")], unk_token="<unk>", byte_fallback=True)
        for model in (bpe, models.Unigram([(piece, -i / 3) for piece, i in ids.items()], 0, True)):
            tokenizer = Tokenizer(model)
            tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = steps
            tokenizer.add_tokens([AddedToken("cat", single_word=True, lstrip=True, rstrip=True)])
            if model is bpe:
                tokenizer.post_processor = processors.TemplateProcessing("x $A", "$A $B", [("x", 0)])
            yield tokenizer.to_str()


def tokenizer():
    text = " ab  cat\n<s>ab\u00b4\u0323\u0307 1"
    listed = {"added_tokens_decoder": {"5": {"content": "<t>", "special": False}}, "eos_token": {"content": "</s>"}}
    for file in json_files():
        yield joined(file, text)
    for file in model_files():
        yield joined(file, text)
        yield joined(file, text, listed | {"legacy": False, "add_eos_token": True})
        yield joined(file, text, {"tokenizer_class": "T5Tokenizer", "extra_ids": 2})
    for name in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        yield joined({"a": 0, "b": 1, "ab": 2}, text, listed | {"tokenizer_class": name}, "#version: 0.2\na b\n")


def schema():
    for case, _ in runpy.run_path(str(ROOT / "tests/python/schemas.py"))["CASES"].values():
        yield joined(json.dumps(case))


# For each target, its seeds and the sources whose string literals make its dictionary.
TARGETS = {
    "gguf": (lambda: gguf_seeds.files(charsmap()), "src/formats/gguf/**/*.cpp src/text/tokenizer/read_gguf.cpp"),
    "safetensors": (safetensors, "src/formats/safetensors.*"),
    "schema": (schema, "src/schema/rules.cpp src/schema/string_formats.cpp"),
    "template": (template, "src/text/template/*.cpp"),
    "tokenizer": (tokenizer, "src/text/tokenizer/read_*.cpp"),
}
EDGES = ["-1", "2147483647", "4294967296", "9223372036854775807", "18446744073709551615", "1e308", "null", "\n@@@\n"]


def dictionary(sources):
    words = set(EDGES)
    for path in [path for pattern in sources.split() for path in ROOT.glob(pattern)]:
        words |= set(re.findall(r'"([^"\\\s]{2,32})"', path.read_text(encoding="utf-8")))
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in sorted(words))


def main(target, folder):
    seeds, sources = TARGETS[target]
    (folder / "seeds").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / "seeds" / str(number)).write_bytes(seed)
    (folder / "dictionary").write_text(dictionary(sources))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
