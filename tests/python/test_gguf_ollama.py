"""Gemma 3 as Ollama's convert/convert_gemma3.go writes it, against transformers and SentencePiece."""

import numpy as np
import pytest
import sentencepiece
import tiny_models as tm
from gguf import TokenType
from gguf_files import File, from_model, tokenizer_keys
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from test_gguf import GEMMA, PROMPT, SCORED
from test_sentencepiece import gemma

SMALL = {"hidden_size": 24, "intermediate_size": 20, "num_attention_heads": 2, "num_key_value_heads": 1}
OMITTED = dict.fromkeys([".rope.freq_base", ".rope.freq_base_swa", ".rope.dimension_count", "tokenizer.chat_template"])
OMITTED |= dict.fromkeys([".rope.scaling.type", ".rope.scaling.factor"])
VISION = dict.fromkeys(["v.blk.0.attn_q.weight", "mm.mm_input_projection.weight"], np.ones((4, 4), np.float32))


def build(layers, full, local_theta, **more):
    ropes = {"full_attention": full, "sliding_attention": {"rope_type": "default", "rope_theta": local_theta}}
    return tm.build("gemma3_text", **GEMMA | SMALL | {"num_hidden_layers": layers, "rope_parameters": ropes} | more)


@pytest.mark.parametrize(("layers", "context"), [(34, 256), (6, 131072)])
def test_multimodal_file_implies_its_rope(brinco, tmp_path, layers, context):
    scaled = {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6}
    model = build(layers, scaled, 1e4, max_position_embeddings=context)
    keys = OMITTED | {".attention.layer_norm_rms_epsilon": None, ".vision.block_count": 1, ".mm.tokens_per_image": 256}
    file = from_model(model).changed(keys, VISION)
    # The image token lies past the embedding's last row.
    file.keys["tokenizer.ggml.tokens"] += ["<image_soft_token>"]
    file.keys["tokenizer.ggml.token_type"] += [int(TokenType.USER_DEFINED)]
    result = brinco.generate(file.write(tmp_path / "a.gguf"), PROMPT, *SCORED, "--ctx", 128)
    assert tm.errors(model, result).max() < tm.TOLERANCE


@pytest.mark.parametrize("global_key", [".rope.global.freq_base", ".rope.freq_base"])
def test_text_file_has_other_keys_and_a_stray_cap(brinco, tmp_path, global_key):
    model = build(26, {"rope_type": "default", "rope_theta": 500.0}, 50.0)
    keys = OMITTED | {global_key: 500.0, ".rope.local.freq_base": 50.0, ".final_logit_softcapping": 30.0}
    path = from_model(model).changed(keys | tokenizer_keys(eos_token_ids=[1, 106])).write(tmp_path / "a.gguf")
    assert tm.errors(model, brinco.generate(path, PROMPT, *SCORED)).max() < tm.TOLERANCE
    assert brinco.lines("inspect", path)[0]["eos"] == [1, 106]


def test_tokenizer_and_template(brinco, tmp_path):
    pieces = ModelProto.FromString(gemma()).pieces
    kinds = [int(TokenType.NORMAL) if piece.type == TokenType.USER_DEFINED else piece.type for piece in pieces]
    keys = tokenizer_keys(
        model="llama",
        pre="default",
        tokens=[*(piece.piece for piece in pieces), "[PAD0]"],
        scores=[*(piece.score for piece in pieces), -1.0],
        token_type=[*kinds, int(TokenType.USER_DEFINED)],
    )
    flags = ["tokenize", "-m", File("gemma3", keys).write(tmp_path / "a.gguf")]
    text = "the cat    <b>\n\n\n\tx [PAD0]"
    expected = sentencepiece.SentencePieceProcessor(model_proto=gemma()).encode(text, add_bos=True)
    assert brinco.lines(*flags, "--raw", "-p", text)[0]["tokens"] == expected
    rendered = brinco.lines(*flags, "--system", "Be brief.", "-p", "Hi ", "--rendered")[0]["text"]
    assert rendered == "<bos><start_of_turn>user\nBe brief.\n\nHi<end_of_turn>\n<start_of_turn>model\n"
