"""Drafts with another tokenizer. Each model here recites one text in its own tokens, so a guess that fails is the
bridge's fault."""

import math

import pytest
import tiny_models as tm
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

# No byte but the space repeats. The cuts fall inside words and inside characters, and seldom in the same places.
BYTE_LEVEL = b"T|he| qu|ick| fox| j|amb| |2|0|1|9| \xe6|\x97|\xa5|\xc3\xa9|\xf0\x9f|\xa6|\x8a|!\n|Wry| gl|dn"
SENTENCEPIECE = ["The", " quick", " f", "o", "x", " jamb", " 2019", " 日", "é", "🦊", "!", "\nW", "ry", " g", "ldn"]
TEXT = "".join(SENTENCEPIECE)


def learn(pieces, vocab):
    """A vocabulary and merges that build each piece from left to right."""
    merges = [(piece[:size], piece[size]) for piece in pieces for size in range(1, len(piece))]
    tokens = dict.fromkeys([*vocab, *"".join(pieces), *map("".join, merges)])
    return {token: number for number, token in enumerate(tokens)}, merges


def byte_level():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = {byte: chr(byte) for byte in printable}
    letters |= {byte: chr(256 + number) for number, byte in enumerate(sorted(set(range(256)) - set(printable)))}
    pieces = ["".join(letters[byte] for byte in piece) for piece in BYTE_LEVEL.split(b"|")]
    inner = Tokenizer(models.BPE(*learn(pieces, ["<s>", "</s>", "<turn>", *letters.values()])))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(["<s>", "</s>", "<turn>"])
    return inner, pieces


def sentencepiece(one_line=False):
    """As Llama 2's: a space goes before every text, and what has no piece falls back to bytes. It lacks <turn>."""
    pieces = [piece.replace(" ", "▁") for piece in SENTENCEPIECE if piece != "é"]
    vocab, merges = learn(pieces, ["<s>", "</s>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))])
    inner = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    inner.normalizer = normalizers.Sequence([normalizers.Replace("\n", " "), *steps] if one_line else steps)
    inner.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", tm.BOS)])
    inner.add_special_tokens(["<s>", "</s>", "<unk>"])
    at = SENTENCEPIECE.index("é")
    return inner, [*pieces[:at], "<0xC3>", "<0xA9>", *pieces[at:]]


def save(folder, inner, pieces):
    tm.save_reciting(folder, [inner.token_to_id(piece) for piece in pieces])
    template = tm.TEMPLATE.replace("assistant\n", "assistant:")
    names = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **names).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def reciters(tmp_path_factory):
    return [save(tmp_path_factory.mktemp(make.__name__), *make()) for make in (byte_level, sentencepiece)]


@pytest.fixture(params=[1, -1], ids=["sentencepiece_drafts", "byte_level_drafts"])
def pair(reciters, request):
    return reciters[:: request.param]


@pytest.mark.parametrize("flags", [[], ["--temperature", 0.8], ["--temperature", 0.8, "--accept", "rejection"]])
def test_one_long_chain_is_right_throughout(brinco, pair, flags):
    target, draft = pair
    result = brinco.generate(target, "Go", "-d", draft, "--drafters", "model", "--draft-tokens", 40, *flags)
    assert result["text"] == TEXT
    assert result["stats"]["rounds"] == 1


@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_a_round_may_start_inside_a_word_or_a_character(brinco, pair, length):
    target, draft = pair
    flags = ["-d", draft, "--drafters", "model", "--draft-tokens", length, "--parallel", 3]
    for result in brinco.generate_all(target, ["Go", "日本", "Go on, at some length."], *flags):
        assert result["text"] == TEXT
        # A chain may end on what is just the beginning of the target's token; once, that can be several bytes.
        assert result["stats"]["rounds"] <= math.ceil((len(result["tokens"]) - 1) / length) + 1


def test_inspect_says_how_each_kind_of_pair_fits(brinco, reciters, tiny, tiny_copy, tmp_path):
    def inspect(target, draft, *flags):
        return brinco.lines("inspect", "-m", target, "-d", draft, *flags)[0]

    both = inspect(tiny, "self", "--ctx", 100)
    same = both.pop("draft")
    assert both == brinco.lines("inspect", tiny, "--ctx", 100)[0]
    alone = brinco.lines("inspect", tiny, "--ctx", 100, "--quant", "q4_0")[0]
    assert (same["fit"], same["same_id_tokens"], same["notes"]) == ("same_ids", tm.VOCAB, [])
    assert same["memory_bytes"] == alone["memory_bytes"]
    assert same["relative_size"] == pytest.approx(alone["weight_bytes"] / both["weight_bytes"], abs=1e-3)

    (tiny_copy / "tokenizer.json").write_text((tiny / "tokenizer.json").read_text().replace("<turn>", "<other>"))
    tm.edit_json(tiny_copy / "tokenizer_config.json", drop=["extra_special_tokens", "added_tokens_decoder"])
    tm.edit_json(tiny_copy / "config.json", max_position_embeddings=32, eos_token_id=[tm.EOS, tm.TURN])
    mapped = inspect(tiny, tiny_copy)["draft"]
    assert (mapped["fit"], mapped["shared_tokens"], mapped["missing_examples"]) == ("mapped", tm.VOCAB - 1, ["<turn>"])
    assert "<other>" in mapped["notes"][0] and "32" in mapped["notes"][1]

    bridged = inspect(*reciters)["draft"]
    target, draft = byte_level()[0].get_vocab(), sentencepiece()[0].get_vocab()
    assert (bridged["fit"], bridged["shared_tokens"]) == ("bridged", len(target.keys() & draft.keys()))
    assert bridged["missing_examples"] and set(bridged["missing_examples"]) <= target.keys() - draft.keys()
    assert bridged["moved_examples"] and all(target[piece] != draft[piece] for piece in bridged["moved_examples"])
    assert bridged["reason"] in brinco.run("inspect", reciters[0], "-d", reciters[1]).stdout

    lossy = save(tmp_path / "lossy", *sentencepiece(one_line=True))
    unusable = inspect(reciters[0], lossy)["draft"]
    assert unusable["fit"] == "unusable" and "draft's tokenizer changes" in unusable["reason"]
    line = brinco.error("generate", "-m", reciters[0], "-d", lossy, "-p", "Go")
    assert "lossy" in line and unusable["reason"] in line
