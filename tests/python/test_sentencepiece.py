"""Unigram, charsmaps and .model files against `tokenizers`, transformers and SentencePiece itself."""

import base64
import functools
import io
import random
import shutil
import struct
from pathlib import Path

import pytest
import sentencepiece
from huggingface_hub import hf_hub_download
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizer_support import Driver, auto_tokenizer, every_character, long_runs, packaged, revealing, sample, write
from tokenizers import Regex, Tokenizer, decoders, models
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

T5, FLAN = "google-t5/t5-small", "google/flan-t5-small"
SENTINELS = ("<extra_id_0>", "<extra_id_99>", "<extra_id_100>", "<pad>", "\uff1c/s\uff1e")
GEMMA_PIECES = ("<start_of_turn>", "<b>", "\n", "\n\n", "\t", "▁▁", "▁▁▁", "▁▁▁▁")
COUNTS = pytest.mark.parametrize("count", [500, pytest.param(10_000, marks=pytest.mark.slow)])


@pytest.fixture(scope="module")
def driver(build_dir):
    return Driver(build_dir / "tokenizer_driver")


def fetch(name, folder, *files):
    for file in files:
        shutil.copy(hf_hub_download(name, file), folder)
    return folder


def mistral(version="tokenizer.model.v1"):
    return Path(packaged("mistral-common", f"mistral_common/data/{version}")).read_bytes()


@functools.cache
def trained(**options):
    model = io.BytesIO()
    options = {"vocab_size": 2200, "character_coverage": 0.98, "hard_vocab_limit": False, "num_threads": 1} | options
    options = {name: list(value) if isinstance(value, tuple) else value for name, value in options.items()}
    lines = [text for text in sample(300) if "\0" not in text]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, minloglevel=2, **options
    )
    return model.getvalue()


def gemma():
    """Gemma's settings on a small vocabulary: no prefix, and runs of spaces and newlines as user-defined pieces."""
    return trained(
        model_type="bpe",
        byte_fallback=True,
        split_digits=True,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        user_defined_symbols=GEMMA_PIECES,
        bos_piece="<bos>",
        eos_piece="<eos>",
    )


def save(folder, model, **config):
    (folder / "tokenizer.model").write_bytes(model)
    write(folder, tokenizer_config=config)
    return folder


def converted(folder):
    """The conversion in transformers that follows the file's own settings."""
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder).backend_tokenizer


def compare_with_sentencepiece(driver, folder, model, texts):
    oracle = sentencepiece.SentencePieceProcessor(model_proto=model)
    pieces = [oracle.id_to_piece(i) for i in range(len(oracle)) if oracle.is_control(i) or oracle.is_unknown(i)]
    texts = [text for text in texts if not any(piece in text for piece in pieces)]  # which it would read as text
    assert len(texts) > 100
    lines = driver.lines(folder, "encode", [text.encode() for text in texts])
    for text, line, ids in zip(texts, lines, oracle.encode(texts), strict=True):
        found, joined = line.split(",")
        assert [int(i) for i in found.split()] == ids, ascii(text[:200])
        start = [oracle.piece_to_id("a")]
        assert "a" + bytes.fromhex(joined).decode() == oracle.decode(start + ids), ascii(text[:200])


@COUNTS
@pytest.mark.parametrize("name", [T5, FLAN])
def test_t5(driver, tmp_path, name, count):
    fetch(name, tmp_path, "tokenizer.json", "tokenizer_config.json")
    oracle = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    driver.compare(tmp_path, oracle, sample(count, SENTINELS))
    if count > 500:
        driver.compare_vocabulary(tmp_path, oracle)


@COUNTS
def test_t5_from_its_model_file(driver, tmp_path, count):
    """Not against tokenizer.json, whose scores lose their last bit when read, and so break ties another way."""
    oracle = auto_tokenizer(fetch(T5, tmp_path, "spiece.model", "tokenizer_config.json"))
    driver.compare(tmp_path, oracle, sample(count, SENTINELS))
    driver.compare(fetch(FLAN, tmp_path, "tokenizer_config.json", "special_tokens_map.json"), oracle, sample(10))
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        (tmp_path / name).unlink()
    driver.compare(tmp_path, oracle, sample(10))
    write(tmp_path, tokenizer_config={"extra_ids": 3})
    assert driver.lines(tmp_path, "encode-special", [b"<extra_id_0><extra_id_2>"]) == ["32002 32000 1 ,"]


@COUNTS
@pytest.mark.parametrize("version", ["tokenizer.model.v1", "mistral_instruct_tokenizer_240323.model.v3"])
def test_mistral_equals_sentencepiece(driver, tmp_path, version, count):
    model = mistral(version)
    compare_with_sentencepiece(driver, save(tmp_path, model), model, sample(count, ("[REFERENCE_DOC_1]", " " * 21)))


@COUNTS
@pytest.mark.parametrize("legacy", [False, True])
def test_mistral_equals_transformers(driver, tmp_path, legacy, count):
    added = {"content": "<|im_end|>", "special": True, "rstrip": True}
    listed = {"32000": added, "32001": {"content": "<t>", "normalized": True}}
    save(tmp_path, mistral(), legacy=legacy, add_bos_token=True, added_tokens_decoder=listed)
    driver.compare(tmp_path, converted(tmp_path), sample(count, ("<t>",)))


@COUNTS
def test_gemma_settings(driver, tmp_path, count):
    model, texts = gemma(), sample(count, (*GEMMA_PIECES, "<eos>"))
    pieces = ModelProto.FromString(model).pieces
    listed = {
        i: {"content": p.piece, "normalized": False} for i, p in enumerate(pieces) if p.piece in GEMMA_PIECES[2:5]
    }
    save(tmp_path, model, tokenizer_class="GemmaTokenizer", add_bos_token=True, added_tokens_decoder=listed)
    compare_with_sentencepiece(driver, tmp_path, model, texts)
    # Unlike SentencePiece, this conversion reads the spelling of a byte piece as that byte.
    driver.compare(tmp_path, converted(tmp_path), [text for text in texts if "<0x41>" not in text])


@pytest.mark.parametrize("byte_fallback", [False, True])
@pytest.mark.parametrize("algorithm", ["unigram", "bpe"])
def test_default_settings_of_sentencepiece(driver, tmp_path, algorithm, byte_fallback):
    """They bring a charsmap and the removal of extra spaces."""
    model = trained(model_type=algorithm, byte_fallback=byte_fallback)
    for legacy in (False, True):
        save(tmp_path, model, legacy=legacy, add_bos_token=False, add_eos_token=True)
        driver.compare(tmp_path, converted(tmp_path), sample(300), decode=not byte_fallback)


def test_settings_beside_a_model_file(driver, tmp_path):
    def ids(text, **config):
        line = driver.lines(save(tmp_path, model, **config), "encode-special", [text.encode()])[0]
        return [int(i) for i in line.split(",")[0].split()]

    model = mistral("mistral_instruct_tokenizer_240323.model.v3")
    piece = sentencepiece.SentencePieceProcessor(model_proto=model).piece_to_id
    assert ids("a") == [1, piece("▁a")]
    assert ids("a", add_prefix_space=False, add_bos_token=False) == [piece("a")]
    assert ids("a", bos_token="[INST]", add_eos_token=True) == [piece("[INST]"), piece("▁a"), 2]
    assert ids("<new>", added_tokens_decoder={"20": {"content": "<new>"}}) == [1, 20]


def random_unigram(seed, **options):
    """Few letters and scores, so that segmentations often tie. Some letters occur only inside longer pieces."""
    rng = random.Random(seed)
    pieces = {"a", *("".join(rng.choices("abcé你▁", k=rng.randint(1, 4))) for _ in range(150))} - {"é", "你"}
    vocab = [(piece, rng.choice([-0.1, -0.2, -0.3, -1e-7, -7.0, -rng.random()])) for piece in sorted(pieces)]
    vocab += [("<unk>", 0.0), *((f"<0x{byte:02X}>", 0.0) for byte in range(0xF0))]
    tokenizer = Tokenizer(models.Unigram(vocab, len(pieces), **options))
    tokenizer.decoder = decoders.Sequence([decoders.Metaspace(), decoders.ByteFallback()])
    return tokenizer


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram_ties_and_unknown_runs(driver, tmp_path, byte_fallback):
    for seed in range(5):
        rng = random.Random(seed)
        texts = ["".join(rng.choices([*"aaabbcé你▁x😀", "<unk>"], k=rng.randint(1, 30))) for _ in range(300)]
        driver.check(tmp_path, random_unigram(seed, byte_fallback=byte_fallback), texts)


def test_unigram_without_an_unknown_token(driver, tmp_path):
    write(tmp_path, tokenizer={"model": {"type": "Unigram", "vocab": [["a", -1]], "unk_id": None}})
    assert driver.lines(tmp_path, "encode", [b"a", b"abc"]) == [
        "0 ,2061",
        '!the tokenizer cannot spell "bc" and has no unknown token',
    ]


@functools.cache
def t5_charsmap():
    model = ModelProto.FromString(Path(hf_hub_download(T5, "spiece.model")).read_bytes())
    return model.normalizer_spec.precompiled_charsmap


@pytest.mark.parametrize("sides", [(False, True), (True, False), (True, True)])
def test_steps_of_newer_conversions(driver, tmp_path, sides):
    steps = [norm.Precompiled(t5_charsmap()), norm.Strip(*sides), norm.Replace(Regex(" {2,}"), "▁")]
    tokenizer = revealing(pre.Metaspace(prepend_scheme="first"), norm.Sequence(steps))
    driver.check(tmp_path, tokenizer, sample(300), decode=False)


@pytest.mark.slow
def test_every_character_through_the_charsmap(driver, tmp_path):
    """The map replaces U+00AA and U+00A0, and with them the rest of a short grapheme."""
    tokenizer = revealing(normalizer=norm.Precompiled(t5_charsmap()))
    driver.check(tmp_path, tokenizer, every_character("\xaa{0}.{0}\u0301.{0}\xa0."), decode=False)


@pytest.mark.parametrize("size", [10_000, pytest.param(250_000, marks=pytest.mark.slow)])
def test_long_runs(driver, tmp_path, size):
    fetch(T5, tmp_path, "spiece.model", "tokenizer_config.json")
    driver.compare(tmp_path, auto_tokenizer(tmp_path), long_runs(size))
    compare_with_sentencepiece(driver, save(tmp_path, mistral()), mistral(), [*long_runs(size), *sample(10)])


def edited(path, value):
    model = ModelProto.FromString(gemma())
    *parents, name = path.split(".")
    place = functools.reduce(lambda at, key: at[int(key)] if key.isdigit() else getattr(at, key), parents, model)
    setattr(place, name, value)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("trainer_spec.model_type", 3), "model_type"),
        (("trainer_spec.treat_whitespace_as_suffix", True), "treat_whitespace_as_suffix"),
        (("normalizer_spec.escape_whitespaces", False), "escape_whitespaces"),
        (("normalizer_spec.precompiled_charsmap", b"abcde"), "charsmap is damaged"),
        (("denormalizer_spec.precompiled_charsmap", b"x"), "denormalizer_spec"),
        (("pieces.300.piece", "<b>"), 'piece 300: "<b>" already has id'),
        (("pieces.300.piece", "x" * 1025), "piece 300: longer than 1024"),
        (("pieces.300.piece", ""), "a piece is empty"),
        (("pieces.300.score", float("nan")), "piece 300: its score"),
        (lambda model: model[:-1], "cut short"),
        (lambda model: model[: 2 + model[1]], "normalizer_spec is missing"),
        (lambda model: b"\n\x03\n\x01\xff" + model, r'piece 0: "\xff" is not valid UTF-8'),
        (lambda model: b"\n\x05\n\x01~\x18\x07" + model, "piece 0: unknown type 7"),
        (lambda model: b"\n\x02\x08\x01" + model, "of the wrong type"),
        (lambda model: b"\n" + b"\xff" * 8 + b"\x7f", "claims 9223372036854775807 bytes"),
        (lambda model: b"IQ== 0\nIg== 1\n", "not a SentencePiece model"),
    ],
)
def test_model_file_refused_by_name(driver, tmp_path, change, named):
    message = driver.refusal(save(tmp_path, change(gemma()) if callable(change) else edited(*change)))
    assert message.startswith(f"{tmp_path}/tokenizer.model: ")
    assert named in message.removeprefix(str(tmp_path))


def test_unknown_class_and_missing_bos_are_refused(driver, tmp_path):
    assert '"XLMRobertaTokenizer" is not' in driver.refusal(
        save(tmp_path, gemma(), tokenizer_class="XLMRobertaTokenizer")
    )
    assert "bos_token: missing, and tokenizer.model has no <s>" in driver.refusal(save(tmp_path, gemma()))


def precompiled(cells, replacements):
    packed = struct.pack(f"<{len(cells) + 1}I", 4 * len(cells), *cells) + replacements
    return {"normalizer": {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(packed).decode()}}


KEY_END, LEAF = 0x100 | 1 << 10, 1 << 31


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": {"vocab": []}}, "model.vocab: expected a list of pieces"),
        ({"model": {"vocab": [["a"]]}}, "model.vocab[0]: expected a piece and its score"),
        ({"model": {"vocab": [["a", "1"]]}}, "model.vocab[0][1]: expected a number"),
        ({"model": {"vocab": [["a", 0], ["a", 0]]}}, "model.vocab[1]"),
        ({"model": {"vocab": [["a" * 1025, 0]]}}, "longer than 1024"),
        ({"model": {"vocab": [["a", 0]], "unk_id": 1}}, "model.unk_id"),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "a b"}}, "expected base64"),
        (precompiled([], b""), "size is wrong"),
        (precompiled([KEY_END], b"a\0"), "outside the trie"),
        (precompiled([KEY_END, LEAF | 2], b"a\0"), "no replacement"),
        (precompiled([KEY_END, LEAF | 1], "é\0".encode()), "no replacement"),
        (precompiled([KEY_END, LEAF], b"a"), "does not end"),
        (precompiled([KEY_END, LEAF], b"\xff\0"), "not valid UTF-8"),
    ],
)
def test_tokenizer_json_refused_by_name(driver, tmp_path, change, named):
    write(tmp_path, tokenizer={"model": {"vocab": [["a", 0]]}} | change)
    message = driver.refusal(tmp_path)
    assert message.startswith(f"{tmp_path}/tokenizer.json: ")
    assert named in message
