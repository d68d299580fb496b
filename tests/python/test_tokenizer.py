"""The tokenizer against `tokenizers` and transformers, through tests/text/tokenizer/driver.cpp."""

import copy
import functools
import json
import random
import shutil
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizer_support import (
    SPECIAL,
    Driver,
    auto_tokenizer,
    every_character,
    long_runs,
    packaged,
    revealing,
    sample,
    write,
)
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.fixture(scope="module")
def driver(build_dir):
    return Driver(build_dir / "tokenizer_driver")


@pytest.fixture
def check(driver, tmp_path):
    return functools.partial(driver.check, tmp_path)


def real(name):
    return Path(snapshot_download(name, allow_patterns=["*.json", "merges.txt"], ignore_patterns=["*/*"]))


@functools.cache
def trained(byte_level):
    """Trained without pre-tokenization, so that a misplaced word boundary changes the ids."""
    tokenizer = Tokenizer(models.BPE(unk_token=None if byte_level else "<unk>"))
    if byte_level:
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.decoder = decoders.ByteLevel()
        options = {"initial_alphabet": pre.ByteLevel.alphabet()}
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        tokenizer.decoder = decoders.Sequence(steps)
        options = {"limit_alphabet": 200}
    trainer = trainers.BpeTrainer(vocab_size=1500, special_tokens=SPECIAL, show_progress=False, **options)
    tokenizer.train_from_iterator(sample(300), trainer)
    spec = json.loads(tokenizer.to_str())
    if not byte_level:
        vocab = spec["model"]["vocab"]
        for byte in range(256):
            vocab.setdefault(f"<0x{byte:02X}>", len(vocab))
        spec["model"] |= {"byte_fallback": True, "fuse_unk": True}
    return spec


def spec_of(byte_level=True):
    return copy.deepcopy(trained(byte_level))


def assemble(byte_level=True, **stages):
    tokenizer = Tokenizer.from_str(json.dumps(trained(byte_level)))
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    return tokenizer


def then_bytes(step):
    return pre.Sequence([step, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_real_tokenizer(driver, name):
    oracle = Tokenizer.from_file(str(real(name) / "tokenizer.json"))
    driver.compare(real(name), oracle, sample(10_000))
    driver.compare_vocabulary(real(name), oracle)


def test_smollm2_keeps_its_digits_step(driver):
    """transformers 5 rebuilds this tokenizer as GPT-2's, without the step; we follow the file."""
    oracle = Tokenizer.from_file(str(real(SMOL) / "tokenizer.json"))
    assert oracle.encode("a  1").tokens == ["a", "ĠĠ", "1"]
    driver.compare(real(SMOL), oracle, ["a  1"])


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_gpt2_equals_transformers_with_and_without_tokenizer_json(driver, tmp_path, count):
    for name in ("vocab.json", "merges.txt", "config.json"):
        shutil.copy(real(GPT2) / name, tmp_path)
    for folder in (real(GPT2), tmp_path):
        driver.compare(folder, auto_tokenizer(folder), sample(count))


SPLITS = {
    "llama3": LLAMA3,
    "qwen": QWEN,
    "tekken": TEKKEN,
    "classes": r"[\S\n]{,3}\w|[^\w\s]+|\W\d|\D\P{L}",
    "nested": r" ?[^(\s|[.,!?…。^])]+",
    "anchors": r"^\s+|\s+$|\A.|.\z",
    "escapes": r"[\u4e00-\u9fa5\x00-\x1f\v]+|\x{1F44D}|[\p{P}\p{S}]+|{",
    "groups": r"(?i)(?<=a)t|(?<!e)(?>s+)(?=t)|(th|e)+?",
    "empty": r"a*",
}


@pytest.mark.parametrize("name", SPLITS)
def test_split_pattern(check, name):
    check(revealing(pre.Split(Regex(SPLITS[name]), "isolated")), decode=False)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behavior(check, behavior, invert):
    for pattern in (" ", ".", Regex(r"\d|\s+"), Regex("a*")):
        check(revealing(pre.Split(pattern, behavior, invert)), sample(100), decode=False)


@pytest.mark.parametrize(
    "step", [pre.Digits(True), pre.Digits(False), pre.ByteLevel(True), pre.ByteLevel(True, use_regex=False)], ids=str
)
def test_pre_tokenizer(check, step):
    check(revealing(step), decode=False)


FORMS = [norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD()]


@pytest.mark.parametrize(
    "normalizer",
    [*FORMS, norm.Replace(Regex(r" {2,}"), " "), norm.Sequence([norm.Replace("a", ""), norm.Prepend("x"), norm.NFC()])],
    ids=str,
)
def test_normalizer(check, normalizer):
    check(revealing(normalizer=normalizer), decode=False)


@pytest.mark.slow
def test_every_character_has_the_same_category(check):
    classes = [*(rf"\p{{{name}}}" for name in ["Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S"]), r"\s"]
    for pattern in ("|".join(f"{c}.{{{i % 4}}}" for i, c in enumerate(classes)), r"\p{L}|\w.|\s.."):
        check(revealing(pre.Split(Regex(pattern), "isolated")), every_character("{}\0\0\0"), decode=False)
    check(revealing(pre.Digits(True)), every_character("{}\0"), decode=False)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_every_character_has_the_same_normal_form(check, form):
    check(revealing(normalizer=form), every_character("a\u0345{0}\u0334하{0}{0}"), decode=False)


@pytest.mark.parametrize("ignore_merges", [False, True])
@pytest.mark.parametrize("as_strings", [False, True])
def test_merges(check, as_strings, ignore_merges):
    spec = json.loads(assemble(pre_tokenizer=then_bytes(pre.Split(Regex(LLAMA3), "isolated"))).to_str())
    merges = spec["model"]["merges"]
    random.Random(1).shuffle(merges)  # Now the merges miss many whole words, and a merge can enable an earlier one.
    merges += merges[:50]
    spec["model"] |= {"ignore_merges": ignore_merges, "merges": [" ".join(m) for m in merges] if as_strings else merges}
    check(spec)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(check, scheme, split):
    step = pre.Metaspace(prepend_scheme=scheme, split=split)
    check(assemble(False, pre_tokenizer=step))
    check(assemble(False, pre_tokenizer=step, normalizer=norm.Replace(Regex(r"\s+"), "\n")))
    check(assemble(False, pre_tokenizer=pre.Sequence([pre.Digits(), step]), decoder=decoders.Metaspace()))


def test_llama2_and_gemma_layouts(check, driver, tmp_path):
    spaces = norm.Replace(" ", "▁")
    check(assemble(False, normalizer=norm.Sequence([norm.Prepend("▁"), spaces]), pre_tokenizer=None))
    oracle = check(assemble(False, normalizer=spaces, pre_tokenizer=pre.Split(" ", "merged_with_previous")))
    driver.compare_vocabulary(tmp_path, oracle)
    check(assemble(False, decoder=None))


@pytest.mark.parametrize("unknown", [None, "<unk>"])
@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("fallback", [False, True])
def test_unknown_characters(check, unknown, fuse, fallback):
    spec = spec_of(False)
    spec["model"] |= {"unk_token": unknown, "fuse_unk": fuse, "byte_fallback": fallback}
    spec["model"]["vocab"]["no byte F0"] = spec["model"]["vocab"].pop("<0xF0>")
    check(spec)


@pytest.mark.parametrize("option", [None, "lstrip", "rstrip", "single_word"])
@pytest.mark.parametrize("normalized", [False, True])
def test_added_tokens(check, option, normalized):
    contents = ("cat", "catcat", "<t>", "<t>x", "ﬁn", "two words", "你好")
    llama2 = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    for tokenizer in (assemble(normalizer=norm.NFKC()), assemble(False, normalizer=llama2), assemble(False)):
        options = {"normalized": normalized} | ({option: True} if option else {})
        tokenizer.add_tokens([*(AddedToken(content, **options) for content in contents), AddedToken("\n\n")])
        tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True, rstrip=True)])
        check(tokenizer, sample(300, (*contents, "fin", "<mask>")))


@pytest.mark.parametrize("special", [False, True])
def test_post_processors(check, special):
    template = processors.TemplateProcessing(
        "<s> <unk> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1), ("<unk>", 2)]
    )
    for stage in (template, processors.ByteLevel(), processors.Sequence([processors.ByteLevel(), template])):
        check(assemble(post_processor=stage), sample(10), special=special)


def test_gaps_in_ids(check, driver, tmp_path):
    spec = spec_of()
    spec["model"]["vocab"]["far"] = 3000
    driver.compare_vocabulary(tmp_path, check(spec))


def test_added_tokens_take_the_next_free_id(check, driver, tmp_path):
    spec = spec_of()
    spec["added_tokens"].append(spec["added_tokens"][0] | {"id": 4000, "content": "<far>"})
    driver.compare_vocabulary(tmp_path, check(spec, ["a<far>"]))


def test_truncation_and_padding_stay_off(driver, tmp_path):
    tokenizer = assemble()
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    driver.compare(tmp_path, assemble(), sample(10))


EXTRA = ("<a>", "<b>", "<c>", "<d>", "cat")
SIDE_FILES = {
    "listed": {
        "tokenizer_config": {
            "added_tokens_decoder": {
                "10000": {"content": "<b>", "special": True, "lstrip": True},
                "9999": {"content": "<a>", "special": False},
                "1": {"content": "</s>", "special": True, "rstrip": True, "normalized": False},
            },
            "eos_token": "<c>",
            "additional_special_tokens": ["<d>", "cat"],
            "add_bos_token": True,
            "bos_token": "<s>",
        },
        "added_tokens": {"two words": 1500},
    },
    "older": {
        "tokenizer_config": {"eos_token": "<d>", "add_prefix_space": True, "add_eos_token": True},
        "added_tokens": {"<b>": 1501, "<a>": 1500},
        "special_tokens_map": {"eos_token": {"content": "<c>", "rstrip": True}, "pad_token": "<a>"},
    },
}


@pytest.mark.parametrize("kind", ["PreTrainedTokenizerFast", "GPT2Tokenizer", "Qwen2Tokenizer"])
@pytest.mark.parametrize("style", SIDE_FILES)
def test_files_beside_the_vocabulary(driver, tmp_path, style, kind):
    files = copy.deepcopy(SIDE_FILES[style])
    files["tokenizer_config"]["tokenizer_class"] = kind
    write(tmp_path, **files)
    if kind == "PreTrainedTokenizerFast":
        write(tmp_path, tokenizer=spec_of())
    else:
        assemble().model.save(str(tmp_path))
    driver.compare(tmp_path, auto_tokenizer(tmp_path), sample(300, EXTRA))


def test_byte_order_marks_and_windows_lines(driver, tmp_path):
    assemble().model.save(str(tmp_path))
    write(tmp_path, config={"model_type": "gpt2"})
    oracle = auto_tokenizer(tmp_path)
    for name in ("vocab.json", "merges.txt"):
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + (tmp_path / name).read_bytes().replace(b"\n", b"\r\n\r\n"))
    driver.compare(tmp_path, oracle, sample(100))


@pytest.mark.parametrize("size", [20_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("layout", ["llama3", "tekken", "metaspace"])
def test_long_runs(check, layout, size):
    tokenizer = assemble(layout != "metaspace", normalizer=norm.NFC())
    if layout != "metaspace":
        tokenizer.pre_tokenizer = then_bytes(pre.Split(Regex(SPLITS[layout]), "isolated"))
    check(tokenizer, long_runs(size))


def test_invalid_utf8_gives_its_offset(driver, tmp_path):
    write(tmp_path, tokenizer=spec_of())
    bad = [b"\x80", b"\xff", b"\xc0\x80", b"\xe2\x82", b"\xe2\x82x", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
    lines = driver.lines(tmp_path, "encode", ["aé".encode() + text for text in bad])
    assert lines == ["!the text is not valid UTF-8 at byte offset 3"] * len(bad)


def split_on(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def test_runaway_pattern_is_an_error(driver, tmp_path):
    write(tmp_path, tokenizer=spec_of() | {"pre_tokenizer": split_on(r"(a+)+\d")})
    assert "pattern cannot be applied" in driver.lines(tmp_path, "encode", [b"a" * 60])[0]


def test_the_growth_of_a_text_across_steps_is_limited(driver, tmp_path):
    double = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False}
    for stage, key, step in [("normalizer", "normalizers", double), ("pre_tokenizer", "pretokenizers", byte_level)]:
        write(tmp_path, tokenizer=spec_of() | {stage: {"type": "Sequence", key: [step] * 64}})
        assert "more than 128 times as long" in driver.lines(tmp_path, "encode", ["aé".encode()])[0]
    write(tmp_path, tokenizer=spec_of() | {"decoder": {"type": "Sequence", "decoders": [double] * 64}})
    assert driver.refusal(tmp_path).startswith(f"{tmp_path}: the tokenizer's steps make a text more than 128")


@pytest.mark.parametrize(
    ("place", "value", "named"),
    [
        ("normalizer", {"type": "Lowercase"}, "Lowercase"),
        ("normalizer", {"type": "NFC", "new": 1}, "normalizer.new"),
        ("normalizer", {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 65}, "more than 64"),
        ("pre_tokenizer", {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"}]}, "Whitespace"),
        ("normalizer", {"type": "Prepend", "prepend": "x" * 257}, "prepend: longer than 256"),
        ("pre_tokenizer", {"type": "Metaspace", "replacement": ""}, "replacement"),
        ("pre_tokenizer", split_on("a") | {"behavior": "Other"}, "Other"),
        ("pre_tokenizer", split_on("(a"), "not a valid pattern"),
        *[
            ("pre_tokenizer", split_on(p), p)
            for p in (r"\h", r"\b", r"\p{Han}", "(?m", "{1,3}+", "{2}?", r"\xe9", r"\p", "\\")
        ],
        ("pre_tokenizer", split_on("[a&&b]"), "&&"),
        ("post_processor", {"type": "RobertaProcessing"}, "RobertaProcessing"),
        ("post_processor", {"type": "TemplateProcessing", "single": []}, "single"),
        ("post_processor", {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}]}, "tokens.x"),
        ("decoder", {"type": "WordPiece"}, "WordPiece"),
        ("decoder", {"type": "Strip", "content": " ", "start": 1, "stop": 0}, "Strip"),
        ("version", "2.0", "2.0"),
        ("model", None, "model"),
        ("model", [], "expected an object"),
        ("model/type", "WordPiece", "WordPiece"),
        ("model/dropout", 0.1, "dropout"),
        ("model/end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("model/continuing_subword_prefix", "##", "continuing_subword_prefix"),
        ("model/byte_fallback", "yes", "byte_fallback"),
        ("model/vocab", [], "model.vocab"),
        *[("model/vocab/a\nb", value, r"vocab.a\x0ab") for value in (-1, 2**31, 2**64, 1.5, "1", None, 7)],
        ("model/merges", None, "model.merges"),
        *[("model/merges", [value], "merges[0]") for value in ("a", "a b c", ["a"], ["a", 1], 5, "a missing", "z Z")],
        ("added_tokens", {}, "added_tokens"),
        ("added_tokens", [{"id": -1, "content": "x"}], "added_tokens[0].id"),
        ("added_tokens", [{"id": 1}], "content"),
        ("added_tokens", [{"id": 1, "content": "x" * 1025}], "1024 bytes"),
    ],
)
def test_refused_by_name(driver, tmp_path, place, value, named):
    spec = spec_of()
    *parents, key = place.split("/")
    functools.reduce(dict.get, parents, spec)[key] = value
    write(tmp_path, tokenizer=spec)
    message = driver.refusal(tmp_path)
    assert message.startswith(f"{tmp_path}/tokenizer.json: ")
    assert named in message.removeprefix(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("tokenizer.json", b'{"model": {"vocab": {"a', "not valid JSON"),
        ("tokenizer.json", b"[]", "expected a JSON object"),
        ("tokenizer.json", b'{"a":' * 10_000, "nested deeper"),
        ("vocab.json", b"{}", "expected an object of tokens"),
        ("merges.txt", b"#version: 0.2\na \xff\n", r'line 2: "\xff"'),
        ("tokenizer_config.json", b'{"split_special_tokens": true}', "split_special_tokens"),
        ("tokenizer_config.json", b'{"tokenizer_class": "RobertaTokenizer"}', "RobertaTokenizer"),
        ("tokenizer_config.json", b'{"added_tokens_decoder": {"-1": {"content": "x"}}}', "added_tokens_decoder.-1"),
        ("tokenizer_config.json", b'{"eos_token": 2}', "eos_token"),
        ("added_tokens.json", b'{"x": 99999999999}', "whole number"),
    ],
)
def test_damaged_file(driver, tmp_path, name, content, named):
    assemble().model.save(str(tmp_path))
    (tmp_path / name).write_bytes(content)
    message = driver.refusal(tmp_path)
    assert message.startswith(f"{tmp_path / name}: ")
    assert named in message.removeprefix(str(tmp_path))


def test_missing_files(driver, tmp_path):
    assert "neither tokenizer.json nor vocab.json" in driver.refusal(tmp_path)
    (tmp_path / "tekken.json").touch()
    assert "tekken.json: this format is not supported" in driver.refusal(tmp_path)
    write(tmp_path, vocab={"a": 0})
    assert "merges.txt" in driver.refusal(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama3", "qwen", "tekken", "mistral-7b"])
def test_makers_vocabulary(check, driver, tmp_path, monkeypatch, family):
    from transformers import LlamaTokenizer
    from transformers.convert_slow_tokenizer import TikTokenConverter

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    if family == "llama3":
        ranks = packaged("llama-models", "llama_models/llama3/tokenizer.model")
        tokenizer = TikTokenConverter(ranks, LLAMA3, extra_special_tokens=SPECIAL).converted()
    elif family == "qwen":
        ranks = packaged("dashscope", "dashscope/resources/qwen.tiktoken")
        tokenizer = TikTokenConverter(ranks, QWEN, extra_special_tokens=SPECIAL).converted()
        tokenizer.normalizer = norm.NFC()
        tokenizer.model.ignore_merges = False
    elif family == "tekken":
        tekken = json.loads(Path(packaged("mistral-common", "mistral_common/data/tekken_240911.json")).read_bytes())
        config, ranks = tekken["config"], tmp_path / "tekken.tiktoken"
        used = tekken["vocab"][: config["default_vocab_size"] - config["default_num_special_tokens"]]
        ranks.write_text("".join(f"{token['token_bytes']} {token['rank']}\n" for token in used))
        tokenizer = TikTokenConverter(str(ranks), config["pattern"], extra_special_tokens=SPECIAL).converted()
    else:
        shutil.copy(packaged("mistral-common", "mistral_common/data/tokenizer.model.v1"), tmp_path / "tokenizer.model")
        tokenizer = LlamaTokenizer.from_pretrained(tmp_path, add_bos_token=True).backend_tokenizer
    assert tokenizer.get_vocab_size() >= 32_000
    driver.compare_vocabulary(tmp_path, check(tokenizer, sample(10_000)))
