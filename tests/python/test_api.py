"""The server's routes, through the official client, against plain decoding, `brinco generate` and transformers."""

import re
import subprocess

import openai
import pytest
import tiny_models as tm
from api_support import GUESSING, HELLO, PLAIN, chat, checked_chat, comparable, complete, connect

from server import CHAT, COMPLETIONS, raw_request, wait_until

CONTEXT = 256
PROMPT = HELLO[0]["content"]


@pytest.fixture(scope="module")
def server(serve_for_module, tiny):
    return serve_for_module(tiny, *GUESSING, "--kv", "f32")


@pytest.fixture(scope="module")
def client(server):
    return connect(server)


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        ({}, ["--temperature", 1]),
        ({"temperature": 0}, []),
        ({"top_p": 0}, []),
        ({"temperature": 0.7, "top_p": 0.8, "top_k": 9}, ["--temperature", 0.7, "--top-p", 0.8, "--top-k", 9]),
        ({"top_k": -1, "min_p": 0.3}, ["--temperature", 1, "--min-p", 0.3]),
        ({"temperature": 0, "repetition_penalty": 0.6}, ["--repetition-penalty", 0.6]),
        ({"temperature": 0, "repeat_penalty": 0.6}, ["--repetition-penalty", 0.6]),
        ({"temperature": 0, "presence_penalty": -2}, ["--presence-penalty", -2]),
        ({"temperature": 0, "frequency_penalty": -1}, ["--frequency-penalty", -1]),
    ],
)
def test_sampling_equals_the_command_line(brinco, tiny, client, fields, flags):
    common = ["-n", 24, "--seed", 7, "--logprobs", 2, "--kv", "f32", "-t", 1, "--spec", "off", "--ignore-eos"]
    expected = brinco.generate(tiny, PROMPT, *common, *flags)
    extra = fields | {"ignore_eos": True}
    reply = checked_chat(client, extra=extra, max_tokens=24, seed=7, logprobs=True, top_logprobs=2)
    assert reply.choices[0].message.content == expected["text"]
    assert [
        {"token": entry.id, "logprob": entry.logprob, "top": [[top.id, top.logprob] for top in entry.top_logprobs]}
        for entry in reply.choices[0].logprobs.content
    ] == expected["logprobs"]
    assert reply.usage.prompt_tokens == len(expected["prompt_tokens"])
    assert reply.timings["draft_n"] >= reply.timings["draft_n_accepted"] > 0
    assert complete(client, expected["prompt_tokens"], extra, max_tokens=24, seed=7).choices[0].text == expected["text"]


def test_the_bytes_of_logprobs_spell_the_reply(client):
    choice = checked_chat(client, max_tokens=40, seed=1, logprobs=True).choices[0]
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode(errors="replace") == (
        choice.message.content
    )


def test_logit_bias_in_both_shapes(client):
    letter = tm.tokenizer().convert_tokens_to_ids("x")
    assert checked_chat(client, max_tokens=5, logit_bias={letter: 100}).choices[0].message.content == "xxxxx"
    reply = checked_chat(client, extra={"logit_bias": [[tm.EOS, 100], [letter, False]]})
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("stop", 1)


def test_stops(client):
    settings = {"max_tokens": 60, "seed": 3, "extra": {"ignore_eos": True, "token_details": True}}
    whole = chat(client, **settings).choices[0]
    text = whole.message.content
    for stop in (text[30:35], ["never so", text[30:35], ""]):
        choice = chat(client, stop=stop, **settings).choices[0]
        assert (choice.message.content, choice.finish_reason) == (text[: text.index(text[30:35])], "stop")
    checked_chat(client, stop=text[30:35], max_tokens=60, seed=3)

    # A stop string that has begun when an end token comes is text after all.
    ids = [token["id"] for token in whole.token_details]
    end = next(at for at in range(10, 60) if ids[at] not in ids[:at])
    before = tm.tokenizer().decode(ids[:end], skip_special_tokens=True)
    extra = {"ignore_eos": True, "stop_token_ids": [ids[end]]}
    reply = checked_chat(client, extra=extra, stop=before[-2:] + "never so", max_tokens=60, seed=3)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (before, "stop")
    assert reply.usage.completion_tokens == end + 1 > reply.timings["draft_n_accepted"]


def test_replies_differ_unless_seeded(client):
    def text(**fields):
        return chat(client, extra={"ignore_eos": True}, max_tokens=12, **fields).choices[0].message.content

    assert len({text() for _ in range(20)}) == 20
    assert text(seed=-1) != text(seed=-1)
    assert text(seed=-5) == text(seed=-5) != text(seed=5)
    assert chat(client, seed=-5, max_tokens=1).seed == -5
    unseeded = chat(client, max_tokens=12, n=2)
    assert comparable(chat(client, max_tokens=12, n=2, seed=unseeded.seed)) == comparable(unseeded)

    four = checked_chat(client, extra={"ignore_eos": True}, max_tokens=12, n=4, seed=5)
    texts = [choice.message.content for choice in four.choices]
    assert len(set(texts)) == 4 and texts[0] == text(seed=5)
    assert four.usage.completion_tokens == 48


def test_other_spellings_of_a_chat(client):
    usual = [{"role": "system", "content": "Be\nbrief"}, *HELLO]
    parts = [{"type": "text", "text": "Be"}, {"type": "text", "text": "brief"}]
    expected = comparable(chat(client, usual, max_tokens=9, seed=1))
    other = [{"role": "developer", "content": parts}, *HELLO]
    assert comparable(chat(client, other, max_completion_tokens=9, max_tokens=3, seed=1)) == expected
    assert comparable(chat(client, usual, {"n_predict": 9}, max_tokens=-1, seed=1)) == expected
    nulls = "n stop stream temperature logprobs tools tool_choice response_format prediction logit_bias audio"
    neutral = {"user": "u", "metadata": {"a": "b"}, "store": True, "best_of": 1, "mirostat": 0, "typical_p": 1.0}
    extra = dict.fromkeys(nulls.split()) | neutral | {"modalities": ["text"], "grammar": "", "max_tokens": 9.0}
    assert comparable(chat(client, usual, extra, seed=1)) == expected


def test_prompts_in_every_shape(client):
    texts = [PROMPT, "A guess"]
    ids = [tm.tokenizer().encode(text) for text in texts]
    settings = {"max_tokens": 8, "seed": 2, "n": 2}
    alone = [choice.text for text in texts for choice in complete(client, text, PLAIN, **settings).choices]
    for prompts in (texts, ids):
        reply = complete(client, prompts, **settings)
        type(reply).model_validate(reply.to_dict())
        assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(alone))
        assert reply.usage.prompt_tokens == sum(map(len, ids))
    joined = [""] * 4
    for chunk in complete(client, texts, stream=True, echo=True, **settings):
        joined[chunk.choices[0].index] += chunk.choices[0].text
    assert joined == [texts[index // 2] + text for index, text in enumerate(alone)]


@pytest.mark.parametrize("count", [0, 3])
def test_echo_scores_the_prompt(tiny, client, count):
    prompt = "The hare é ran"
    ids = tm.tokenizer().encode(prompt)
    settings = {"echo": True, "logprobs": 1, "max_tokens": count, "temperature": 0}
    choice = complete(client, prompt, **settings).choices[0]
    scores = choice.logprobs
    assert choice.text.startswith(prompt) and len(scores.tokens) == len(ids) + count
    assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
    for at, row in enumerate(tm.logprobs(tm.oracle(tiny), ids), start=1):
        assert scores.token_logprobs[at] == pytest.approx(row[ids[at]].item(), abs=tm.TOLERANCE)
        assert max(scores.top_logprobs[at].values()) == pytest.approx(row.max().item(), abs=tm.TOLERANCE)
        assert scores.top_logprobs[at][scores.tokens[at]] == scores.token_logprobs[at]
        assert scores.tokens[at].startswith("bytes:\\x") or prompt.startswith(scores.tokens[at], scores.text_offset[at])
    chunks = [chunk.choices[0].logprobs for chunk in complete(client, prompt, PLAIN, stream=True, **settings)]
    for field, whole in scores.to_dict().items():
        assert [item for chunk in chunks if chunk for item in getattr(chunk, field)] == whole


def test_a_stream_ends_with_its_totals(server):
    body = {"messages": HELLO, "max_tokens": 12, "seed": 4, "ignore_eos": True, "token_details": True, "stream": True}
    *events, last, usage = server.post(CHAT, body | {"stream_options": {"include_usage": True}}).events()
    assert events[0]["choices"][0]["delta"]["role"] == "assistant"
    assert all(event["usage"] is None and event["choices"][0]["finish_reason"] is None for event in events)
    assert usage["choices"] == [] and usage["usage"]["completion_tokens"] == usage["timings"]["predicted_n"] == 12
    assert (last["seed"], last["timings"], last["choices"][0]["finish_reason"]) == (4, usage["timings"], "length")
    tokens = [token for event in events for token in event["choices"][0]["token_details"]]
    text = "".join(event["choices"][0]["delta"].get("content", "") for event in events)
    assert len(tokens) == 12 and "".join(token["text"] for token in tokens) == text
    assert sum(token["by"] != "target" for token in tokens) == last["timings"]["draft_n_accepted"] > 0
    assert tokens[-1]["round"] == last["timings"]["rounds"]
    assert all(event["choices"] and "usage" not in event for event in server.post(CHAT, body).events())


def test_a_prediction_is_counted_and_changes_nothing(serve, tiny):
    client = connect(serve(tiny, "--draft-tokens", 4))
    words = [token for token in range(tm.VOCAB) if re.fullmatch(" [a-z]{3,}", tm.tokenizer().decode([token]))]
    settings = {"max_tokens": 30, "seed": 1, "logit_bias": dict.fromkeys(words, 50)}
    text = chat(client, extra=PLAIN | {"cache_salt": "apart"}, **settings).choices[0].message.content
    middle = text.index(" ", len(text) // 2)
    parts = [{"type": "text", "text": part} for part in (text[:middle], " xyz", text[middle:])]
    reply = chat(client, prediction={"type": "content", "content": parts}, **settings)
    counts = reply.usage.completion_tokens_details
    assert reply.choices[0].message.content == text
    assert counts.accepted_prediction_tokens >= 10 and counts.rejected_prediction_tokens > 0
    assert counts.accepted_prediction_tokens + counts.rejected_prediction_tokens <= reply.timings["draft_n"]


def test_prefixes_are_shared_only_within_a_salt(client):
    def cached(salt):
        reply = complete(client, tm.random_ids(100), {"cache_salt": salt}, max_tokens=1)
        assert reply.timings["cache_n"] + reply.timings["prompt_n"] == 100
        return reply.usage.prompt_tokens_details.cached_tokens

    assert (cached("a"), cached("b")) == (0, 0)
    assert cached("a") >= 64


def test_the_edge_of_the_context(server, client):
    reply = complete(client, tm.random_ids(CONTEXT - 1), {"ignore_eos": True}, max_tokens=50)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (CONTEXT, "length")
    assert complete(client, tm.random_ids(CONTEXT), max_tokens=0).usage.total_tokens == CONTEXT
    for count, limit in ((CONTEXT, 1), (CONTEXT + 1, 0)):
        error = server.post(COMPLETIONS, {"prompt": tm.random_ids(count), "max_tokens": limit}).error(400)
        assert (error["code"], error["param"]) == ("context_length_exceeded", "prompt")
        assert re.findall(r"\d+", error["message"]) == [str(CONTEXT), str(count)]
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(client, [{"role": "user", "content": "x" * CONTEXT}], stream=True)
    assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", "messages")


def test_n_does_not_multiply_a_large_prediction_or_bias(server):
    body = {"prompt": ["a", "b"], "n": 4, "max_tokens": 0}
    prediction = {"type": "content", "content": "a " * 2**18 + "a"}
    error = server.post(COMPLETIONS, body | {"prediction": prediction}).error(400)
    assert error["param"] == "prediction" and "8 replies may have at most 524288 bytes, not 524289" in error["message"]
    server.answer(COMPLETIONS, {"prompt": "a", "max_tokens": 0, "prediction": prediction})
    biases = [[token, 1] for token in range(8193)]
    error = server.post(COMPLETIONS, body | {"n": 64, "logit_bias": biases}).error(400)
    assert error["param"] == "logit_bias" and "at most 8192 entries" in error["message"]


def test_a_schema_that_no_token_can_meet_is_the_calls_fault(server):
    banned = [[token, False] for token in range(tm.VOCAB) if token != tm.EOS]
    body = {"prompt": "a", "logit_bias": banned, "response_format": {"type": "json_object"}}
    error = server.post(COMPLETIONS, body).error(400)
    assert error["param"] == "response_format" and "no token for what must come next" in error["message"]
    # It shows only after the prefill, when a stream has its headers.
    assert server.post(COMPLETIONS, body | {"stream": True}).events() == [{"error": error}]


def test_bad_fields_are_named(server):
    def user(content):
        return [{"role": "user", "content": content}]

    either = {
        "temperature": [-1, "hot", 1e300], "top_p": [1.5], "top_k": [-2, 1.5], "min_p": [2], "n": [0, 129, True],
        "repeat_penalty": [0], "max_tokens": [-2, 2**40], "max_completion_tokens": ["9"], "seed": [0.5, 2**64, "1"],
        "stop": [3, [3], {"a": "b"}, ["x"] * 65], "stream": ["yes"], "stream_options": [3], "speculation": [0, "no"],
        "logit_bias": [{"x": 1}, {"1": "up"}, {str(tm.VOCAB): 1}, {"-1": 1}, [1]], "top_logprobs": [1, 101],
        "logprobs": ["all", 101], "prediction": ["text"], "cache_salt": [1, "x" * 1025], "suffix": ["x"],
        "best_of": [2], "grammar": ["root"], "mirostat": [2], "typical_p": [0.5], "modalities": [["audio"]],
        "min_tokens": [1], "functions": [[{"name": "f"}]], "web_search_options": [{}], "response_format": ["json"],
    }  # fmt: skip
    in_chat = {
        "messages": [None, [], "hi", [3], [{"role": "bard", "content": ""}], user(3), user([{"type": "image_url"}])],
        "tools": [{}], "tool_choice": ["required", "any", {"type": "function", "function": {"name": "f"}}],
        "chat_template_kwargs": [[], {"messages": 1}], "echo": [True],
    }  # fmt: skip
    in_text = {"prompt": [None, [], 3, [[]], [-1], [1, "a"], [tm.VOCAB], ["a", {}]]}
    for path, own in ((CHAT, in_chat), (COMPLETIONS, in_text)):
        for field, values in (either | own).items():
            for value in values:
                error = server.post(path, {"messages": HELLO, "prompt": "a", field: value}).error(400)
                assert error["param"] == field and error["message"].startswith(field), (value, error)
    for fields, param in (
        ({"response_format": {"type": "xml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema", "json_schema": {}}}, "response_format.json_schema.schema"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        ({"repeat_penalty": 1.1, "repeat_last_n": 64}, "repeat_last_n"),
    ):
        assert server.post(CHAT, {"messages": HELLO} | fields).error(400)["param"] == param
    for body in (b"", b"{", b"[]", b'{"prompt": "\xff"}', b'{"prompt": "\\ud8"}', b"[" * 100):
        assert server.post(COMPLETIONS, body).error(400)["param"] is None


def test_routes(server, client):
    (model,) = client.models.list().data
    assert (model.id, model.max_model_len, model.meta) == (server.model, CONTEXT, {"draft": "self", "chat": True})
    assert client.models.retrieve("org/name") == model
    assert server.get("/health").json() == server.get("/v1/health").json() == {"status": "ok"}
    assert server.answer("/chat/completions", {"messages": HELLO, "max_tokens": 1})["model"] == server.model
    assert "/v1/embeddings" in server.post("/v1/embeddings", {}).error(404)["message"]
    for reply, allowed in ((server.get(CHAT), "POST"), (server.post("/metrics", {}), "GET")):
        assert reply.error(405) and reply.headers["Allow"] == allowed


def test_tokenize_and_back(server):
    text, tokenizer = " a<turn>\né 🙂", tm.tokenizer()
    bare = tokenizer.encode(text, add_special_tokens=False)
    for body, ids in (
        ({"content": text}, bare),
        ({"content": text, "add_special": True}, [tm.BOS, *bare]),
        ({"prompt": text}, [tm.BOS, *bare]),
        ({"prompt": text, "add_special_tokens": False}, bare),
        ({"messages": HELLO}, tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]),
        ({"content": "a " * 100_000}, tokenizer.encode("a " * 100_000)[1:]),
    ):
        assert server.answer("/tokenize", body) == {"tokens": ids, "count": len(ids), "max_model_len": CONTEXT}
    pieces = [token["piece"] for token in server.answer("/tokenize", {"content": text, "with_pieces": True})["tokens"]]
    assert b"".join(piece.encode() if isinstance(piece, str) else bytes(piece) for piece in pieces) == text.encode()
    assert server.answer("/detokenize", {"tokens": bare}) == {"content": text, "prompt": text}
    assert server.answer("/detokenize", {"tokens": bare[:-1]})["content"] == tokenizer.decode(bare[:-1])
    assert server.post("/detokenize", {"tokens": [tm.VOCAB]}).error(400)["param"] == "tokens"
    assert server.post("/tokenize", {}).error(400)["param"] == "prompt"


def test_a_cap_inside_a_character(serve, tmp_path):
    client = connect(serve(tm.save_scripted(tmp_path, "a\u2028🙂"), *GUESSING))
    for count, text in ((5, "a\u2028\ufffd"), (7, "a\u2028\ufffd"), (8, "a\u2028🙂")):
        assert checked_chat(client, max_tokens=count, logprobs=True, top_logprobs=1).choices[0].message.content == text


def test_defaults_come_from_flags_and_the_model(brinco, serve, tiny_copy):
    (tiny_copy / "chat_template.jinja").unlink()
    tm.edit_json(tiny_copy / "generation_config.json", do_sample=True, temperature=0.3, top_k=20)
    flags = ("-n", 9, "--seed", 3, "--top-k", 5)
    server = serve(tiny_copy, *flags)
    assert complete(connect(server)).choices[0].text == brinco.generate(tiny_copy, PROMPT, *flags, "-t", 1)["text"]
    assert "no chat template" in server.post(CHAT, {"messages": HELLO}).error(400)["message"]
    assert server.get("/v1/models").json()["data"][0]["meta"] == {"draft": None, "chat": False}


def test_a_full_server_refuses_until_a_client_leaves(serve, tmp_path):
    server = serve(tm.save_scripted(tmp_path, "ab", loop=True, max_position_embeddings=200_000), "--max-requests", 2)
    short = {"prompt": "secret words", "max_tokens": 1}
    assert server.post(COMPLETIONS, short | {"n": 3}).error(429)
    with server.connect() as wire:
        wire.send(raw_request("POST", COMPLETIONS, {"prompt": "a", "n": 2, "stream": True})).response()
        assert server.post(COMPLETIONS, short).error(429)["type"] == "rate_limit_error"
        wait_until(lambda: server.metric("kv_cache_used_pages", cache="target") > 0)
    wait_until(lambda: server.metric("request_success_total", finished_reason="abort") == 2)
    assert server.metric("kv_cache_used_pages") == server.metric("num_requests_running") == 0
    assert server.answer(COMPLETIONS, short | {"n": 2})["id"] in server.log()
    assert "secret" not in server.log()


def test_metrics_follow_replies(server, client):
    names = {
        "prompt_tokens_total": lambda reply: reply.usage.prompt_tokens,
        "prefix_cache_hits_total": lambda reply: reply.usage.prompt_tokens_details.cached_tokens,
        "generation_tokens_total": lambda _: 20,
        "spec_decode_num_draft_tokens_total": lambda reply: reply.timings["draft_n"],
        "spec_decode_num_accepted_tokens_total": lambda reply: reply.timings["draft_n_accepted"],
        "spec_decode_num_accepted_tokens_per_pos_total": lambda reply: reply.timings["draft_n_accepted"],
        "passes_total": lambda reply: reply.timings["rounds"] + 1,
        "request_success_total": lambda _: 1,
        "time_to_first_token_seconds_count": lambda _: 1,
        "inter_token_latency_seconds_count": lambda _: 19,
        "e2e_request_latency_seconds_count": lambda _: 1,
    }
    for fields in ({}, {"stream": True, "stream_options": {"include_usage": True}}):
        before = {name: server.metric(name) for name in names}
        reply = chat(client, extra={"ignore_eos": True}, max_tokens=20, seed=1, **fields)
        reply = list(reply)[-1] if fields else reply
        assert server.metric("kv_cache_used_pages") == 0
        assert {name: server.metric(name) - before[name] for name in names} == {
            name: count(reply) for name, count in names.items()
        }


def test_promtool_objects_only_to_the_prefix(server, client):
    def check(text):
        return subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)

    chat(client, max_tokens=9)
    text = server.get("/metrics").text
    complaints = check(text).stderr.splitlines()
    assert complaints and all(line.endswith("metric names should not contain ':'") for line in complaints)
    renamed = check(text.replace("brinco:", "brinco_"))
    assert (renamed.returncode, renamed.stderr) == (0, "")
