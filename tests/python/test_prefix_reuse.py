"""What models with windows or recurrent state read again, through the server and `brinco chat`."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models as tm

from server import CHAT

# As Qwen3.5's does, it opens the reasoning in the prompt, and leaves that tag out of the history.
TEMPLATE = tm.TEMPLATE + "{% if add_generation_prompt and reasons is defined %}<think>\n{% endif %}"
COMMON = {"vocab_size": tm.VOCAB + 1, "max_position_embeddings": 2048, "head_dim": 20}
FAMILIES = {
    "gemma3_text": COMMON | {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 40},
    "mistral": COMMON | {"sliding_window": 40},
    "qwen3_5_text": COMMON | tm.QWEN3_5,
    "lfm2": COMMON | tm.LFM2,
}
SYSTEM = {"role": "system", "content": tm.TEXT * 6}
SALTS = itertools.count()


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def digit():
    """A token whose repeats are tokenised as they were generated."""
    return tm.tokenizer().convert_tokens_to_ids("0")


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, tmp_path_factory):
    folder = tm.save(tmp_path_factory.mktemp("reuse"), tm.build(request.param, **FAMILIES[request.param]))
    tokenizer = copy.deepcopy(tm.tokenizer())
    tokenizer.add_tokens(["<think>"])
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def server(model, serve_for_module):
    return serve_for_module(model, "--cache-tokens", 4096)


class Turn:
    """A reply of 200 digits, most of them accepted guesses. It must have the bits of one from an empty cache."""

    def __init__(self, server, salt, messages, **fields):
        self.body = {"messages": messages, "max_tokens": 200, "temperature": 0, "logit_bias": {digit(): 100}}
        self.body |= {"logprobs": True, "top_logprobs": 2, "draft_tokens": 5} | fields
        answer = server.answer(CHAT, self.body | {"cache_salt": salt})
        self.server, self.choice, usage = server, answer["choices"][0], answer["usage"]
        self.prompt, self.total = usage["prompt_tokens"], usage["total_tokens"]
        self.cached = usage["prompt_tokens_details"]["cached_tokens"]
        assert answer["timings"]["draft_n_accepted"] > 0

    def check_bits(self):
        cold = Turn(self.server, f"cold {next(SALTS)}", **self.body)
        assert cold.cached == 0 and cold.choice == self.choice and self.choice["logprobs"]["content"]


@pytest.fixture
def turn(server):
    salt = f"warm {next(SALTS)}"
    return lambda *messages, **fields: Turn(server, salt, list(messages), **fields)


def test_the_next_turn_reads_only_its_new_tokens(turn):
    first = turn(SYSTEM, user("One"))
    second = turn(SYSTEM, user("One"), first.choice["message"], user("Two"))
    assert (first.cached, second.cached) == (0, first.total - 1)  # no model has read a reply's last token
    second.check_bits()


def test_a_reply_that_stopped_among_its_guesses_is_reused_too(turn):
    first = turn(SYSTEM, user("One"), stop="0" * 100)
    second = turn(SYSTEM, user("One"), assistant("0" * 100), user("Two"))
    assert (first.choice["finish_reason"], second.cached) == ("stop", first.total - 1)
    second.check_bits()


def test_a_turn_without_the_last_reasoning_reads_from_where_the_two_differ(turn):
    reasons = {"chat_template_kwargs": {"reasons": True}}
    first = turn(SYSTEM, user("One"), **reasons)
    second = turn(SYSTEM, user("One"), assistant("The answer"), user("Two"), **reasons)
    assert second.cached == first.prompt - len(["<think>", "\n"])
    second.check_bits()


def test_a_regenerated_reply_reads_only_the_last_token(turn):
    turn(SYSTEM, user(tm.TEXT))
    again = turn(SYSTEM, user(tm.TEXT))
    assert again.cached == again.prompt - 1
    again.check_bits()


def test_a_second_chat_shares_the_system_message(turn):
    turn(SYSTEM, user(tm.TEXT[::-1] * 2))
    second = turn(SYSTEM, user("Another question"))
    assert second.cached >= len(tm.tokenizer().encode(SYSTEM["content"])) - 32 > 300
    second.check_bits()


def test_requests_that_arrive_together_read_their_prompt_once(turn):
    with ThreadPoolExecutor(3) as pool:
        turns = list(pool.map(lambda _: turn(SYSTEM, user(tm.TEXT * 3)), range(3)))
    assert sum(one.prompt - one.cached for one in turns) <= turns[0].prompt + 2 * (128 + 64)  # a pass and the slack
    assert turns[0].choice == turns[1].choice == turns[2].choice


def test_the_chat_command_and_its_draft_keep_what_the_next_turn_needs(brinco, model):
    flags = ["-d", model, "--drafters", "model", "--draft-tokens", 2, "-n", 150, "--logit-bias", f"{digit()}=100"]
    turns = brinco.lines("chat", "-m", model, "--system", SYSTEM["content"], *flags, stdin="One\nTwo\nThree\n")
    assert len(turns) == 3
    for before, after in itertools.pairwise(turns):
        known = len(before["prompt_tokens"]) + len(before["tokens"])
        assert after["stats"]["cached_tokens"] == known - 1
        assert 0 < after["stats"]["draft_read_tokens"] <= len(after["prompt_tokens"]) - known + 3


def test_inspect_counts_what_does_not_grow_with_the_context(brinco, model):
    short, long = (brinco.lines("inspect", "-m", model, "--ctx", context)[0] for context in (1024, 2048))
    assert long["kv_bytes"] - short["kv_bytes"] == 1024 * long["kv_bytes_per_token"]
    assert long["kv_bytes"] - 2048 * long["kv_bytes_per_token"] == long["kv_bytes_per_sequence"] > 0
