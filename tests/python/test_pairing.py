"""Targets and drafts that do not quite match, and the edges of the context. Output must equal plain decoding."""

import os

import pytest
import tiny_models as tm
import torch

PROMPT = tm.random_ids(40)
CHAIN = ["--drafters", "model", "--draft-tokens", 4]


@pytest.fixture
def speculate(brinco):
    """Generates with a draft, and checks the result against plain decoding."""

    def run(target, draft, *flags, prompts=(PROMPT,), how=CHAIN):
        plain = brinco.generate_all(target, prompts, *flags, "--logprobs", 2, "--spec", "off")
        fast = brinco.generate_all(target, prompts, *flags, "--logprobs", 2, "-d", draft, *how)
        for expected, result in zip(plain, fast, strict=True):
            assert expected["stats"]["drafted"] == 0
            for key in ["tokens", "text", "logprobs", "finish_reason"]:
                assert result[key] == expected[key]
        return fast[0] if len(fast) == 1 else fast

    return run


@pytest.fixture(scope="module")
def padded(tmp_path_factory):
    """The tiny model with rows for ids that its tokenizer lacks."""
    model = tm.build()
    torch.manual_seed(0)
    model.resize_token_embeddings(tm.VOCAB + 21, mean_resizing=False)
    return tm.save(tmp_path_factory.mktemp("padded"), model)


@pytest.mark.parametrize("how", [CHAIN, []], ids=["chain", "controller"])
@pytest.mark.parametrize(
    "sampling",
    [
        [],
        ["--temperature", 0.8, "--top-p", 0.9, "--seed", 3],
        ["--repetition-penalty", 1.2, "--presence-penalty", 0.5, "--frequency-penalty", 0.3, "--logit-bias", "9=3"],
    ],
    ids=["greedy", "sampled", "penalised"],
)
def test_self_draft_changes_nothing(speculate, tiny, sampling, how):
    stats = speculate(tiny, "self", "-n", 80, "--ignore-eos", *sampling, how=how)["stats"]
    assert stats["rounds"] + stats["accepted"] in (79, 80)  # the last pass may end on a guess
    if how:
        assert 0 < stats["accepted"] < stats["drafted"]


@pytest.mark.parametrize("rule", ["coupled", "rejection"])
@pytest.mark.parametrize("top_k", [0, 20])
def test_all_that_an_identical_draft_guesses_is_accepted(brinco, tiny, rule, top_k):
    flags = ["-d", tiny, "--draft-quant", "f32", *CHAIN, "--temperature", 1, "--seed", 2, "-n", 41, "--ignore-eos"]
    result = brinco.generate(tiny, PROMPT, *flags, "--top-k", top_k, "--accept", rule)
    assert result["stats"]["accepted"] == result["stats"]["drafted"] == 32


def test_a_prediction_feeds_lookup(brinco, tmp_path):
    model = tm.save_scripted(tmp_path / "model", "0123456789")
    (tmp_path / "guess.txt").write_text("0123456789")
    flags = ["--drafters", "lookup", "--draft-tokens", 4]
    assert brinco.generate(model, "Go", *flags)["stats"]["accepted"] == 0
    result = brinco.generate(model, "Go", *flags, "--prediction", tmp_path / "guess.txt")
    assert result["text"] == "0123456789" and result["stats"]["accepted"] >= 4


def test_the_target_emits_ids_that_the_draft_lacks(speculate, tiny, padded):
    beyond = tm.VOCAB + 5
    result = speculate(padded, tiny, "-n", 60, "--ignore-eos", "--logit-bias", f"{beyond}=9", "--presence-penalty", 2)
    assert beyond in result["tokens"][:-1]
    assert speculate(padded, tiny, "-n", 60, "--ignore-eos", prompts=[[*PROMPT, beyond]])["stats"]["accepted"] > 0


def test_the_draft_prefers_ids_that_the_target_lacks(speculate, tiny, tmp_path):
    model = tm.build()
    model.resize_token_embeddings(tm.VOCAB + 21, mean_resizing=False)
    model.lm_head.weight.data[tm.VOCAB :] = 3 * model.lm_head.weight.data[:21]
    assert speculate(tiny, tm.save(tmp_path, model), "-n", 60, "--ignore-eos")["stats"]["accepted"] > 0


def test_a_draft_with_a_renamed_token_works(speculate, tiny, tiny_copy):
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        (tiny_copy / name).write_text((tiny_copy / name).read_text().replace("<turn>", "<reserved>"))
    assert speculate(tiny, tiny_copy, "-n", 40, "--ignore-eos")["stats"]["accepted"] > 0


def test_only_the_targets_eos_stops(brinco, speculate, tiny, tiny_copy):
    tokens = brinco.generate(tiny, PROMPT, "-n", 30)["tokens"]
    end = max(tokens.index(token) for token in tokens[:12])
    assert len(tokens) == 30 and end > 1
    tm.edit_json(tiny_copy / "generation_config.json", eos_token_id=tokens[end])
    assert speculate(tiny, tiny_copy, "-n", 30)["tokens"] == tokens
    assert speculate(tiny_copy, tiny, "-n", 30)["tokens"] == tokens[: end + 1]


@pytest.mark.parametrize("how", [CHAIN, []], ids=["chain", "controller"])
def test_other_token_strings_are_bridged(brinco, speculate, tiny, tmp_path, how):
    draft = tm.save(tmp_path / "stranger", text=tm.TEXT.upper())
    assert brinco.lines("inspect", tiny, "-d", draft)[0]["draft"]["fit"] == "bridged"
    result = speculate(tiny, draft, "-n", 60, "--ignore-eos", "--temperature", 0.8, "--seed", 1, how=how)
    assert "fallback" not in result and (result["stats"]["drafted"] > 0 or not how)


def test_a_draft_cut_short_is_an_error(brinco, tiny, tiny_copy):
    weights = tiny_copy / "model.safetensors"
    os.truncate(weights, weights.stat().st_size - 1)
    assert str(weights) in brinco.error("generate", "-m", tiny, "-d", tiny_copy, "-p", "Hi")


def test_guesses_stop_at_the_end_of_the_context(speculate, tiny):
    prompts = [tm.random_ids(length, seed=length) for length in range(55, 64)]
    how = ["--drafters", "model", "--draft-tokens", 8]
    results = speculate(tiny, tiny, "--ctx", 64, "--ignore-eos", prompts=prompts, how=how)
    assert [len(result["tokens"]) for result in results] == list(range(9, 0, -1))
    assert {result["finish_reason"] for result in results} == {"length"}
    assert results[0]["stats"]["accepted"] > 0


def test_a_draft_with_a_short_context_falls_back_and_says_so(brinco, speculate, tiny, tiny_copy):
    tm.edit_json(tiny_copy / "config.json", max_position_embeddings=32)
    result = speculate(tiny, tiny_copy, "--ignore-eos", prompts=[PROMPT[:10]])
    assert len(result["tokens"]) == 246 and result["stats"]["accepted"] > 0
    assert "32" in result["fallback"]
    done = brinco.run("generate", "-m", tiny, "-d", tiny_copy, *CHAIN, "--raw", "-p", "The", "--ignore-eos")
    assert result["fallback"] in done.stderr


def test_guesses_reach_past_a_sliding_window(speculate, tmp_path):
    target = tm.save(tmp_path, tm.build("mistral", sliding_window=8))
    how = ["--drafters", "model", "--draft-tokens", 12]
    stats = speculate(target, "self", "-n", 150, "--ignore-eos", how=how)["stats"]
    assert 0 < stats["accepted"] < stats["drafted"]
