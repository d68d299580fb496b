"""The tokenizer inside a GGUF file, against `tokenizers` and SentencePiece."""

import json
from pathlib import Path

import pytest
import sentencepiece
from gguf import TokenType
from gguf_files import File, byte_level_keys, tokenizer_keys
from huggingface_hub import hf_hub_download
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from test_sentencepiece import converted, gemma, mistral, save
from test_tokenizer import LLAMA3, LOWER, QWEN, TEKKEN, UPPER
from tokenizer_support import SPECIAL, Driver, sample
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{ENDINGS}|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{ENDINGS}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
THOUSANDS = pre.Split(Regex(r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"), "isolated")
TEXTS = [*sample(300, ("<think>",)), "1234567 a/\n/b DON'T camelCase's"]


@pytest.fixture(scope="module")
def driver(build_dir):
    return Driver(build_dir / "tokenizer_driver")


@pytest.fixture
def write(tmp_path):
    return lambda keys, architecture="llama": File(architecture, keys).write(tmp_path / "a.gguf")


@pytest.fixture(scope="module")
def greedy_merges():
    """Trained without pre-tokenization, so that a missed word boundary changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.ByteLevel(False, use_regex=False)
    alphabet = pre.ByteLevel.alphabet()
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=2500, initial_alphabet=alphabet))
    spec = json.loads(tokenizer.to_str())["model"]
    return spec["vocab"], [tuple(pair) for pair in spec["merges"]]


def byte_level(greedy_merges, steps=None, nfc=False, ignore_merges=False, bos=False, gpt2=True):
    tokenizer = Tokenizer(models.BPE(*greedy_merges, ignore_merges=ignore_merges))
    tokenizer.normalizer = norm.NFC() if nfc else None
    if isinstance(steps, str):
        tokenizer.pre_tokenizer = pre.Sequence(
            [pre.Split(Regex(steps), "isolated"), pre.ByteLevel(False, use_regex=False)]
        )
    else:
        tokenizer.pre_tokenizer = pre.Sequence([*(steps or []), pre.ByteLevel(False, use_regex=gpt2)])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    if bos:
        first = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=first)
    return tokenizer


SCHEMES = {
    "llama-bpe": {"steps": LLAMA3, "ignore_merges": True, "bos": True},
    "dbrx": {"steps": LLAMA3},
    "qwen2": {"steps": QWEN, "nfc": True},
    "tekken": {"steps": TEKKEN, "ignore_merges": True, "bos": True},
    "gpt-4o": {"steps": O200K},
    "smollm": {"steps": [pre.Digits(True)]},
    "gpt-2": {},
    "falcon3": {"steps": LLAMA3, "ignore_merges": True, "bos": True},
    "tiny_aya": {"steps": [THOUSANDS, pre.Split(Regex(O200K), "isolated")], "gpt2": False},
    "olmo": {"nfc": True},
}


@pytest.mark.parametrize("name", SCHEMES)
def test_byte_level_scheme(driver, write, greedy_merges, name):
    oracle = byte_level(greedy_merges, **SCHEMES[name])
    unheeded = {"add_space_prefix": True, "padding_token_id": 99_999}
    keys = byte_level_keys(oracle, name, bos_token_id=oracle.token_to_id("<s>"), **unheeded)
    driver.compare(write(keys), oracle, TEXTS)


def test_older_file_without_a_scheme(driver, write, greedy_merges):
    oracle = byte_level(greedy_merges, **SCHEMES["qwen2"])
    driver.compare(write(byte_level_keys(oracle, None), "qwen2"), oracle, TEXTS)


def test_a_scheme_that_cannot_be_inferred_gets_a_notice(brinco, tmp_path):
    import tiny_models as tm
    from gguf_files import from_model

    path = from_model(tm.build()).changed(tokenizer_keys(pre="default")).write(tmp_path / "a.gguf")
    for command in (["generate", "-p", "a", "-n", 1], ["tokenize", "-p", "a"], ["inspect"]):
        assert "a.gguf: tokenizer.ggml.pre does not say" in brinco.run(*command, "-m", path).stderr


def test_real_vocabulary_with_padding(driver, write):
    oracle = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    keys = byte_level_keys(oracle, "smollm")
    keys["tokenizer.ggml.token_type"][1:3] = [int(TokenType.NORMAL)] * 2  # <|im_start|> and <|im_end|>, as in old files
    keys["tokenizer.ggml.tokens"] += ["[PAD49152]"]
    keys["tokenizer.ggml.token_type"] += [int(TokenType.UNUSED)]
    path = write(keys)
    driver.compare(path, oracle, TEXTS)
    assert len(driver.lines(path, "vocabulary")) == oracle.get_vocab_size() + 2


def pieces_keys(model, name="llama", **more):
    proto = ModelProto.FromString(model)
    pieces = proto.pieces
    # The converter writes the marks of a user-defined piece as spaces.
    spell = [p.piece.replace("▁", " ") if p.type == TokenType.USER_DEFINED else p.piece for p in pieces]
    scores, kinds = [p.score for p in pieces], [p.type for p in pieces]
    return tokenizer_keys(model=name, tokens=spell, scores=scores, token_type=kinds, **more)


def in_llama_2_layout(tokenizer):
    tokenizer.normalizer, tokenizer.pre_tokenizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]), None
    return tokenizer


@pytest.fixture
def llama_2(tmp_path):
    return in_llama_2_layout(converted(save(tmp_path, mistral(), add_bos_token=True)))


def ids_of(driver, path, texts, mode="encode"):
    lines = driver.lines(path, mode, [text.encode() for text in texts])
    return [[int(token) for token in line.split(",")[0].split()] for line in lines]


def test_llama_2(driver, write, llama_2):
    driver.compare(write(pieces_keys(mistral())), llama_2, TEXTS)


def test_equal_scores_merge_in_the_order_of_ids(driver, write, tmp_path):
    from transformers import LlamaTokenizer  # which orders them so

    oracle = LlamaTokenizer.from_pretrained(save(tmp_path, mistral(), add_bos_token=True)).backend_tokenizer
    keys = pieces_keys(mistral()) | tokenizer_keys(scores=[-1000.0] * 32_000)
    driver.compare(write(keys), in_llama_2_layout(oracle), TEXTS)


def test_mistral_puts_no_space_after_its_instruction_tokens(driver, write):
    model = mistral("mistral_instruct_tokenizer_240323.model.v3")
    oracle = sentencepiece.SentencePieceProcessor(model_proto=model)
    begin, end = oracle.piece_to_id(["[INST]", "[/INST]"])
    expected = [1, begin, *oracle.encode("Hello there"), end]
    assert ids_of(driver, write(pieces_keys(model)), ["<s>[INST] Hello there[/INST]"]) == [expected]


def test_gemma(driver, write):
    oracle = sentencepiece.SentencePieceProcessor(model_proto=gemma())
    path = write(pieces_keys(gemma(), add_space_prefix=False), "gemma3")
    texts = [text for text in [*TEXTS, "a    b<start_of_turn>\n\n\n<b> c"] if "<unk>" not in text]
    assert ids_of(driver, path, texts, "encode-special") == oracle.encode(texts, add_bos=True)


def test_phi3_strips_after_added_tokens(driver, write, llama_2):
    added = ["<|endoftext|>", "<|user|>"]
    llama_2.add_special_tokens([AddedToken(t, normalized=False, rstrip=t != added[0]) for t in [*added, "</s>"]])
    keys = pieces_keys(mistral())
    for key, more in [("tokens", added), ("scores", [-1000.0] * 2), ("token_type", [int(TokenType.CONTROL)] * 2)]:
        keys[f"tokenizer.ggml.{key}"] += more
    driver.compare(write(keys, "phi3"), llama_2, sample(100, ("<|user|>",)))


def test_t5(driver, write):
    from transformers import AutoTokenizer

    model = Path(hf_hub_download("google-t5/t5-small", "spiece.model")).read_bytes()
    charsmap = ModelProto.FromString(model).normalizer_spec.precompiled_charsmap
    keys = pieces_keys(model, "t5", precompiled_charsmap=charsmap, remove_extra_whitespaces=True)
    driver.compare(write(keys, "t5"), AutoTokenizer.from_pretrained("google-t5/t5-small").backend_tokenizer, TEXTS)


def test_ends_of_replies(brinco, tmp_path):
    import tiny_models as tm
    from gguf_files import from_model

    file = from_model(tm.build())
    tokens, kinds = (file.keys[f"tokenizer.ggml.{key}"] for key in ["tokens", "token_type"])
    # Qwen's "</s>" is plain text, and old converters typed "<|im_end|>" as such.
    tokens[1], tokens[-3:] = "<stop>", ["</s>", "<|im_end|>", "<end_of_turn>"]
    kinds[-1] = int(TokenType.CONTROL)
    keys = tokenizer_keys(eot_token_id=2, eom_token_id=0, merges=file.keys["tokenizer.ggml.merges"][:-3])
    assert brinco.lines("inspect", file.changed(keys).write(tmp_path / "a.gguf"))[0]["eos"] == [1, 2, 0, 329, 330]


SOUND = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "token_type": [1, 1, 1], "merges": ["a b"]}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model": None}, "tokenizer.ggml.model is missing"),
        ({"model": "bert"}, 'tokenizer.ggml.model "bert" is not supported'),
        ({"pre": "unheard-of"}, 'tokenizer.ggml.pre "unheard-of" is not supported'),
        ({"tokens": [1, 2, 3]}, "tokenizer.ggml.tokens must be a list of strings"),
        ({"tokens": ["a", "b", "a"]}, 'tokenizer.ggml.tokens: "a" already has id 0'),
        ({"tokens": [b"a", b"b", b"\xff"]}, "tokenizer.ggml.tokens: token 2 is not valid UTF-8"),
        ({"token_type": [1, 1]}, "tokenizer.ggml.token_type has 2 items for 3 tokens"),
        ({"token_type": [1, 1, 7]}, "tokenizer.ggml.token_type gives token 2 the unknown type 7"),
        ({"tokens": ["a", "b", "c" * 2**21], "token_type": [1, 3, 4]}, "tokenizer.ggml.tokens has more than 2097152"),
        ({"merges": None}, "tokenizer.ggml.merges is missing"),
        ({"merges": ["ab"]}, 'tokenizer.ggml.merges: "ab" is not two tokens'),
        ({"merges": ["b a"]}, 'tokenizer.ggml.merges: "ba" is not in'),
        ({"eos_token_id": 3}, "tokenizer.ggml.eos_token_id is 3, and no token has that id"),
        ({"eos_token_ids": [1, 3]}, "tokenizer.ggml.eos_token_ids holds 3, and no token has that id"),
        ({"add_bos_token": 1, "bos_token_id": 0}, "tokenizer.ggml.add_bos_token must be true or false"),
        ({"suppress_tokens": [-5]}, "tokenizer.ggml.suppress_tokens holds -5"),
        ({"model": "llama"}, "tokenizer.ggml.scores is missing"),
        ({"model": "t5", "scores": [0.0] * 3, "precompiled_charsmap": b"\xff" * 9}, "its tokenizer: "),
    ],
)
def test_damage_is_refused_by_key(driver, write, change, reason):
    assert f"a.gguf: {reason}" in driver.refusal(write(tokenizer_keys(**SOUND | change)))
