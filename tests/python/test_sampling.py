"""Penalties and truncation against transformers."""

import json

import pytest
import tiny_models as tm
import torch
import transformers
from variants import (
    PROMPT,
    REPLY,
    SCORED,
)


def test_repetition_penalty_equals_transformers(brinco, tiny):
    model = tm.oracle(tiny)
    result = brinco.generate(tiny, PROMPT, "--repetition-penalty", 1.5, *SCORED)
    assert result["tokens"] == tm.greedy(model, PROMPT, REPLY, repetition_penalty=1.5)
    assert result["tokens"] != tm.greedy(model, PROMPT, REPLY)
    assert tm.errors(model, result).max() < tm.TOLERANCE, "logprobs come before any sampling setting"


def test_bias_and_reply_penalties_follow_their_formula(brinco, tiny):
    flags = ["--logit-bias", "40=6", "--logit-bias", "41=5.5", "--presence-penalty", 1.5, "--frequency-penalty", 0.4]
    tokens = brinco.generate(tiny, PROMPT, *flags, *SCORED)["tokens"]
    rows = tm.logprobs(tm.oracle(tiny), PROMPT + tokens)[-REPLY:]
    rows[:, [40, 41]] += torch.tensor([6, 5.5])
    for step, row in enumerate(rows):
        counts = torch.bincount(torch.tensor(tokens[:step], dtype=torch.long), minlength=tm.VOCAB)
        assert tokens[step] == (row - 1.5 * (counts > 0) - 0.4 * counts).argmax()
    assert tokens.count(40) > 1 and len(set(tokens)) > 2


@pytest.mark.parametrize(
    ("flag", "value", "warper"),
    [
        ("--top-k", 3, transformers.TopKLogitsWarper),
        ("--top-p", 0.2, transformers.TopPLogitsWarper),
        ("--min-p", 0.6, transformers.MinPLogitsWarper),
    ],
)
def test_truncation_keeps_the_tokens_that_transformers_keeps(brinco, tiny, flag, value, warper):
    flags = ["--temperature", 0.7, flag, value, "--seed", 1, "--kv", "f32", "--ignore-eos", "-n", 200]
    tokens = brinco.generate(tiny, PROMPT[:8], *flags)["tokens"]
    rows = tm.logprobs(tm.oracle(tiny), PROMPT[:8] + tokens)[-200:]
    kept = warper(value)(None, rows / 0.7).isfinite().sum(-1)
    ranks = (rows > rows[range(200), tokens][:, None]).sum(-1)
    assert (ranks < kept).all()
    assert ((ranks == kept - 1) & (kept > 1)).sum() > 10, "the last token kept is drawn too"


def test_generation_config_samples_only_with_do_sample(brinco, tiny, tiny_copy):
    def tokens(folder, *flags):
        return brinco.generate(folder, PROMPT, "--seed", 5, "--ignore-eos", "-n", REPLY, *flags)["tokens"]

    settings = {"temperature": 0.6, "top_k": 20, "top_p": 0.8, "min_p": 0.1, "repetition_penalty": 1.3}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    (tiny_copy / "generation_config.json").write_text(json.dumps(settings))
    assert tokens(tiny_copy) == tokens(tiny, "--repetition-penalty", 1.3) != tokens(tiny)
    tm.edit_json(tiny_copy / "generation_config.json", do_sample=True)
    assert tokens(tiny_copy) == tokens(tiny, *flags) != tokens(tiny)
    assert tokens(tiny_copy, "--temperature", 0, "--repetition-penalty", 1) == tokens(tiny)
