"""No one request takes the server's memory or time, and no stream or refusal is silent."""

import contextlib
import json
import re
import resource
import select
from pathlib import Path

import pytest
import tiny_models as tm

from server import CHAT, COMPLETIONS, ENDLESS, SHORT, raw_request, wait_until

MB = 1_000_000
SCORED = {"logprobs": True, "top_logprobs": 100, "ignore_eos": True, "seed": 1}
SLOW_CHAT = {"messages": [{"role": "user", "content": "slow"}]}


def chat(text, role="user"):
    return {"messages": [{"role": role, "content": text}]}


def process_bytes(server, name):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{name}:\s*(\d+) kB", status)[1]) * 1024


def answered(wires):
    return select.select([wire.socket for wire in wires], [], [], 0)[0]


def wait_until_nothing_is_reserved(server):
    wait_until(lambda: server.metric("request_memory_bytes") == 0)


@pytest.fixture(scope="module")
def server(serve_for_module, roomy):
    return serve_for_module(roomy, "-c", 2048, "--request-memory", "100MB")


@pytest.fixture
def slow_template(tiny_copy):
    """A model whose template runs to its limit of steps when the message is "slow"."""
    loops = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"
    template = "{% if messages[0].content == 'slow' %}" + loops + "{% endif %}{{ messages[0].content }}"
    (tiny_copy / "chat_template.jinja").write_text(template)
    return tiny_copy


def test_the_printed_budget_includes_the_requests(serve, tiny):
    usual, more = (serve(tiny, "--memory", "400MB", *flags).facts for flags in [[], ["--request-memory", "250MB"]])
    assert (usual["request_bytes"], more["request_bytes"]) == (100 * MB, 250 * MB)
    assert more["working_bytes"] == usual["working_bytes"] + 150 * MB
    assert max(usual["memory_bytes"], more["memory_bytes"]) <= 400 * MB


def test_a_response_larger_than_the_budget_is_written_in_pieces(serve, roomy, sanitizers):
    server = serve(roomy, "-c", 2048, "--request-memory", "10MB")
    body = chat("Hi") | SCORED | {"n": 4, "max_tokens": 600}
    server.answer(CHAT, body | {"top_logprobs": 0})  # touches the KV cache and the code, which have their own budgets
    before = process_bytes(server, "VmHWM")
    reply = server.post(CHAT, body)
    assert reply.headers["Transfer-Encoding"] == "chunked" and len(reply.text) > 15 * MB
    assert sanitizers or process_bytes(server, "VmHWM") - before < 10 * MB
    positions = [choice["logprobs"]["content"] for choice in reply.json()["choices"]]
    assert [len(one) for one in positions] == [600] * 4
    short = server.answer(CHAT, body | {"n": 1, "max_tokens": 5})
    assert short["choices"][0]["logprobs"]["content"] == positions[0][:5]
    wait_until_nothing_is_reserved(server)


def test_tokens_are_written_in_pieces_to_any_client(server):
    body = {"content": "1234567890" * 5000, "with_pieces": True}
    with server.connect() as wire:
        first = wire.send(raw_request("POST", "/tokenize", body)).reply()
        assert first.headers["Transfer-Encoding"] == "chunked"
        assert wire.send(raw_request("POST", "/tokenize", body, version="1.0")).reply().text == first.text
    assert "".join(token["piece"] for token in first.json()["tokens"]) == body["content"]


@pytest.mark.parametrize(
    "path, body",
    [
        (CHAT, lambda: chat("Hi") | SCORED | {"n": 128, "max_tokens": 2000}),
        (COMPLETIONS, lambda: {"prompt": [5] * 2000, "echo": True, "logprobs": 100, "n": 128}),
        ("/tokenize", lambda: {"content": "1" * 7_900_000, "with_pieces": True}),
        (CHAT, lambda: chat("1" * 7_900_000, "assistant")),
        (COMPLETIONS, lambda: SHORT | {"prediction": {"type": "content", "content": "1" * 3_900_000}}),
        (COMPLETIONS, lambda: SHORT | {"metadata": [[]] * 1_900_000}),
    ],
    ids=["logprobs", "echo", "tokenize", "history", "prediction", "values"],
)
def test_a_request_that_cannot_fit_is_refused_before_it_runs(server, sanitizers, path, body):
    passes = server.metric("passes_total")
    assert server.post(path, body()).error(413)["code"] == "request_too_large"
    assert server.metric("passes_total") == passes
    assert sanitizers or process_bytes(server, "VmHWM") < 100 * MB
    wait_until_nothing_is_reserved(server)


@pytest.mark.parametrize("path, field", [(COMPLETIONS, "prompt"), (CHAT, "messages")])
def test_a_huge_prompt_is_refused_without_tokenising_it_all(server, sanitizers, path, field):
    text = "é12" * 980_000
    error = server.post(path, chat(text) if path == CHAT else {"prompt": text}).error(400)
    assert (error["code"], error["param"]) == ("context_length_exceeded", field)
    assert "more than 4096 tokens" in error["message"]
    assert sanitizers or process_bytes(server, "VmHWM") < 100 * MB


def test_a_request_that_fits_later_gets_429_and_small_ones_still_run(serve, roomy):
    server = serve(roomy, "--request-memory", "100MB")
    large = ENDLESS | {"logprobs": 0, "stream": True, "max_tokens": 400_000}
    with server.begin(large | {"prompt": [5] * 100_000}):
        server.wait_for_requests(1)
        reply = server.post(COMPLETIONS, large)
        assert reply.error(429) and reply.headers["Retry-After"] == "1"
        assert server.post(COMPLETIONS, SHORT).status == 200
    wait_until_nothing_is_reserved(server)
    with server.begin(large) as wire:
        assert wire.response().status == 200


def test_a_reply_that_outgrows_the_budget_fails_alone(serve, roomy):
    server = serve(roomy, "--request-memory", "1MB")
    reply = server.post(COMPLETIONS, {"prompt": "Hi", "ignore_eos": True, "logprobs": 100})
    assert reply.error(413)["code"] == "request_too_large" and server.metric("generation_tokens_total") > 100
    wait_until_nothing_is_reserved(server)
    assert server.post(COMPLETIONS, SHORT).status == 200


def test_replies_under_a_schema_stay_within_the_budget(serve, roomy, sanitizers):
    server = serve(roomy, "-c", 2048, "--request-memory", "10MB")
    schema = {"type": "string", "minLength": 900, "pattern": "a.{9}$"}
    body = {"prompt": "Hi", "max_tokens": 30, "json_schema": schema}
    server.answer(COMPLETIONS, body)
    before = process_bytes(server, "VmHWM")
    assert len(server.answer(COMPLETIONS, body | {"n": 32})["choices"]) == 32
    assert sanitizers or process_bytes(server, "VmHWM") - before < 10 * MB


def test_a_burst_of_hard_schemas_stays_within_the_budget(serve, tiny, sanitizers):
    server = serve(tiny)
    body = raw_request("POST", CHAT, chat("Hi") | {"json_schema": {"type": "string", "pattern": "a.{40}$"}})
    with contextlib.ExitStack() as stack:
        hard = [stack.enter_context(server.connect()).send(body) for _ in range(24)]
        assert server.post(COMPLETIONS, SHORT).status == 200
        assert all("too complex" in wire.reply().error(400)["message"] for wire in hard)
    assert sanitizers or process_bytes(server, "VmHWM") < 60 * MB


def test_running_out_of_addresses_fails_the_request_and_not_the_process(serve, roomy, sanitizers):
    if sanitizers:
        pytest.skip("sanitizers end the process when an allocation fails")
    server = serve(roomy, "-c", 2048, "--request-memory", "10GB")
    expected = server.answer(COMPLETIONS, SHORT)["choices"]
    limit = process_bytes(server, "VmSize") + 60 * MB
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, limit))
    for path, body in [
        (COMPLETIONS, SHORT | {"metadata": [{"a": [[]]}] * 600_000}),
        ("/tokenize", {"content": "1 " * 3_900_000, "with_pieces": True}),
    ] * 2:
        assert server.post(path, body).error(503)["code"] == "out_of_memory"
        assert server.answer(COMPLETIONS, SHORT)["choices"] == expected


def test_nested_objects_and_many_keys_are_accepted(server):
    nested = [[]] * 100_000
    for _ in range(60):
        nested = {"next": nested} | {str(key): key for key in range(64)}
    assert server.post(COMPLETIONS, SHORT | {"metadata": nested}).status == 200
    assert server.post(COMPLETIONS, SHORT | {"metadata": dict.fromkeys(map(str, range(100_000)))}).status == 200


@pytest.mark.parametrize(
    "many",
    [{"n": 128}, {"prompt": [[5 + index] * 20_000 for index in range(16)]}],
    ids=["choices", "long prompts"],
)
def test_a_call_with_many_replies_leaves_room_for_others(serve, roomy, many):
    server = serve(roomy)
    with server.begin(ENDLESS | many):
        wait_until(lambda: server.metric("num_requests_running") >= (32 if "n" in many else 1))
        assert server.post(COMPLETIONS, SHORT).status == 200
        assert server.metric("request_success_total") == 1
        assert "n" in many or server.metric("generation_tokens_total") == SHORT["max_tokens"]
    server.wait_until_idle()
    wait_until_nothing_is_reserved(server)


def test_choices_that_wait_their_turn_are_the_same_and_are_checked_first(server):
    prompts = [tm.random_ids(80 + index) for index in range(40)]
    together = server.answer(COMPLETIONS, SHORT | {"prompt": prompts})["choices"]
    for index in (0, 20, 39):
        alone = server.answer(COMPLETIONS, SHORT | {"prompt": prompts[index]})["choices"]
        assert together[index]["text"] == alone[0]["text"]
    assert server.post(COMPLETIONS, SHORT | {"prompt": [*prompts, [10**6]], "stream": True}).error(400)


def test_requests_that_are_slow_to_read_hold_up_neither_a_short_one_nor_the_exit(serve, slow_template):
    server = serve(slow_template)
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(server.connect()).send(raw_request("POST", CHAT, SLOW_CHAT)) for _ in range(8)]
        assert server.post(COMPLETIONS, SHORT).status == 200
        assert not answered(slow)
        server.signal()
        wait_until(lambda: "Finishing" in server.log())
        server.signal()
        server.stop()
        assert all(wire.reply().error(503) for wire in slow)
        assert "Refused with 400" not in server.log()  # which would have come at the end of a reading


def test_a_stream_gets_its_headers_and_then_comments_before_its_first_token(serve, roomy):
    server = serve(roomy, "--keep-alive-interval", 0.01)
    with server.begin({"prompt": [5] * 400_000, "stream": True}) as wire:
        response = wire.response()
        assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
        assert response.read(28) == b": keep-alive\n\n" * 2
        assert server.metric("generation_tokens_total") == 0


def test_every_refusal_gets_one_line_in_the_log(serve, tiny):
    server = serve(tiny, "--max-requests", 2)
    forged = "x\n\x1b[2Jsecret"
    for path, body, status, named in [
        (COMPLETIONS, SHORT | {"top_p": forged}, 400, '/completions, for its field "top_p"'),
        (CHAT, chat("Hi", forged), 400, '/chat/completions, for its field "messages'),
        (COMPLETIONS, json.dumps(forged).encode()[:-1], 400, "/completions"),
        (COMPLETIONS, SHORT | {"prompt": [5] * 999}, 400, "context_length_exceeded"),
        ("/secret", {}, 404, "an unknown path"),
        (COMPLETIONS, SHORT | {"n": 3}, 429, "asks for 3 replies"),
    ]:
        before = server.log()
        server.post(path, body).error(status)
        (line,) = server.log().removeprefix(before).splitlines()
        assert f"Refused with {status}" in line and named in line and "secret" not in line
