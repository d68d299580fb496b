"""The server with many clients: those that leave or lag, tenants, a cache that is too small, and a soak."""

import contextlib
import http.client
import json
import random
import re
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny_models as tm

from server import CHAT, COMPLETIONS, ENDLESS, Reply, raw_request, wait_until

# The controller would seldom run a draft as large as its target.
DRAFTING = ["--draft-quant", "f32", "--draft-tokens", 3]
HEAVY = ENDLESS | {"stream": True, "logprobs": 20}  # a kilobyte a token


@pytest.fixture(scope="module")
def server(serve_for_module, roomy):
    return serve_for_module(roomy, "-d", roomy, *DRAFTING, "--idle-timeout", 1000)


def reset(wire):
    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wire.close()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("leave", [lambda wire: wire.close(), reset], ids=["close", "reset"])
def test_a_client_that_leaves_frees_its_request(server, stream, leave):
    """Each of these requests would take minutes, so only being cancelled ends it."""
    reading = server.begin({"prompt": [5] * 400_000, "stream": stream})
    server.wait_for_requests(1)
    queued = server.begin({"prompt": [6] * 400_000, "stream": stream})
    server.wait_for_requests(1, waiting=1)
    leave(queued)
    server.wait_for_requests(1)
    assert server.metric("kv_cache_used_pages", cache="target") > 0
    leave(reading)
    server.wait_until_idle()

    decoding = server.begin(ENDLESS | {"stream": stream, "n": 2})
    decoding.send(raw_request("GET", "/health"))  # which lies between the request and the end of the connection
    server.wait_for_requests(2)
    wait_until(lambda: server.metric("kv_cache_used_pages", cache="draft") > 0)
    leave(decoding)
    server.wait_until_idle()


def test_a_reader_that_pauses_stalls_nobody_and_loses_nothing(server):
    body = HEAVY | {"max_tokens": 1500, "seed": 1}

    def tokens(reply):
        return [
            token for event in reply.events() for token in (event["choices"][0]["logprobs"] or {}).get("tokens", [])
        ]

    with server.begin(body, receive_buffer=4096) as paused:
        response = paused.response()
        prompt = server.post(COMPLETIONS, body)
        server.wait_until_idle()
        assert len(prompt.text) > 500_000  # more than the sockets hold
        assert tokens(Reply(response)) == tokens(prompt) and len(tokens(prompt)) == 1500


@pytest.mark.parametrize("flag, value", [("--max-backlog", "100kB"), ("--idle-timeout", 1)])
def test_a_reader_that_has_stopped_is_dropped(serve, roomy, flag, value):
    server = serve(roomy, "--max-backlog", "10GB", "--idle-timeout", 1000, flag, value)
    with server.begin(HEAVY, receive_buffer=4096) as stopped:
        wait_until(lambda: flag in server.log())
        server.wait_until_idle()
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            stopped.reply()


def test_tenants_share_no_prefix_and_no_reply(serve, tiny):
    server = serve(tiny, "-d", tiny, *DRAFTING, "--api-key", "a", "--api-key", "b", "--cache-tokens", 4096)
    lookup = serve(tiny, "--draft-tokens", 3, "--api-key", "a", "--api-key", "b")
    body = {"prompt": tm.random_ids(150), "max_tokens": 60, "ignore_eos": True, "temperature": 2, "seed": 1}

    def reuse(key, salt):
        asked = body | ({} if salt is None else {"cache_salt": salt})
        answer = server.answer(COMPLETIONS, asked, key=key)
        return (
            answer["usage"]["prompt_tokens_details"]["cached_tokens"],
            answer["timings"]["draft_prompt_n"],
            lookup.answer(COMPLETIONS, asked, key=key)["timings"]["draft_n_accepted"],
        )

    tenants = [(key, salt) for key in "ab" for salt in [None, "1", "2", "a"]]
    (cold,) = {reuse(*tenant) for tenant in tenants}
    assert cold[:2] == (0, 150) and cold[2] < 10
    for tenant in tenants:
        cached, draft_read, guessed = reuse(*tenant)
        assert cached > 140 and draft_read < 10 and guessed > 30


def mixed_request(seed):
    """A path and a seeded body, with some of most things that a request may ask for."""
    pick = random.Random(seed)
    options = {
        "stream": True,
        "n": 2,
        "top_p": 0.9,
        "min_p": 0.05,
        "presence_penalty": 0.5,
        "frequency_penalty": 0.5,
        "logit_bias": {"7": 3},
        "stop": ["the"],
        "speculation": False,
        "cache_salt": str(seed % 3),
        "prediction": {"type": "content", "content": tm.TEXT},
    }
    body = {name: value for name, value in options.items() if pick.random() < 0.3}
    body |= {"seed": seed, "temperature": pick.choice([0, 0.8, 1.5]), "max_tokens": pick.randint(60, 120)}
    body |= {"ignore_eos": True}
    text = tm.TEXT[pick.choice([0, 20]) : pick.randint(25, 150)]
    if seed % 2:
        return COMPLETIONS, body | {"prompt": text, "logprobs": 2}
    return CHAT, body | {"messages": [{"role": "user", "content": text}], "logprobs": True, "top_logprobs": 2}


def outcome(reply):
    """Each choice's text, logprobs and finish reason, however a stream was cut into events."""
    assert reply.status == 200, reply.text
    choices = {}
    for part in reply.events() if reply.text.startswith("data:") else [reply.json()]:
        for choice in part["choices"]:
            message, logprobs = choice.get("message") or choice.get("delta") or {}, choice.get("logprobs") or {}
            found = choices.setdefault(choice["index"], {"text": "", "logprobs": []})
            found["text"] += choice.get("text") or message.get("content") or ""
            found["logprobs"] += logprobs.get("content") or logprobs.get("token_logprobs") or []
            found["finish_reason"] = choice["finish_reason"]
    assert choices and all(choice["finish_reason"] for choice in choices.values())
    return choices


def test_32_requests_in_too_small_a_cache_equal_their_solo_runs(serve, tiny):
    requests = [mixed_request(seed) for seed in range(32)]
    solo = serve(tiny, "--spec", "off")
    expected = [outcome(solo.post(path, body | {"speculation": False})) for path, body in requests]
    server = serve(tiny, "-d", tiny, *DRAFTING, "--cache-tokens", 512)
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(server.connect()) for _ in requests]
        server.process.send_signal(signal.SIGSTOP)  # so that they all arrive together
        for wire, (path, body) in zip(wires, requests, strict=True):
            wire.send(raw_request("POST", path, body))
        server.process.send_signal(signal.SIGCONT)
        assert [outcome(wire.reply()) for wire in wires] == expected
    assert server.metric("num_preemptions_total") > 0 and server.metric("spec_decode_num_accepted_tokens_total") > 0
    server.wait_until_idle()


MALFORMED = [b"", b"{", b"[]", b"null", b"\xff\xfe", b"[" * 5000, b'{"prompt": 1e999}', b'{"prompt": "\\ud8"}']


def run_soak_client(server, seed, expected):
    """One client of the soak test. Two in five complete a valid request; the rest send bad input or disconnect."""
    pick = random.Random(seed)
    number = seed % len(expected)
    path, body = mixed_request(number)
    sent = raw_request("POST", path, body)
    kind = pick.randrange(10)
    with server.connect() as wire:
        if kind < 4:
            assert outcome(wire.send(sent).reply()) == expected[number]
        elif kind == 4:
            wire.send(raw_request("POST", path, pick.choice(MALFORMED))).reply().error(400)
        elif kind == 5:
            wire.send(raw_request("POST", path, body | {pick.choice(["max_tokens", "top_p"]): [[]]})).reply().error(400)
        elif kind == 6:
            damaged = bytearray(json.dumps(body).encode())
            damaged[pick.randrange(len(damaged))] = pick.randrange(256)
            assert wire.send(raw_request("POST", path, bytes(damaged))).reply().status in (200, 400)
        else:
            if kind == 7:
                wire.send(sent[: pick.randrange(len(sent))])
            elif kind == 8:
                wire.send(sent)
            else:
                assert wire.send(raw_request("POST", path, body | {"stream": True})).response().status == 200
            if pick.random() < 0.5:
                reset(wire)


@pytest.mark.parametrize("count", [200, pytest.param(2000, marks=pytest.mark.slow)])
def test_soak(serve, tiny, sanitizers, count):
    server = serve(tiny, "-d", tiny, *DRAFTING, "--cache-tokens", 1024)
    descriptors = server.descriptors()
    expected = [outcome(server.post(*mixed_request(number))) for number in range(16)]
    resident = []
    with ThreadPoolExecutor(8) as pool:
        for start in range(0, count, count // 4):
            list(pool.map(lambda seed: run_soak_client(server, seed, expected), range(start, start + count // 4)))
            server.wait_until_idle()
            wait_until(lambda: server.descriptors() == descriptors)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            resident.append(int(re.search(r"RssAnon:\s*(\d+) kB", status)[1]))
    # Sanitizers hold on to freed memory, and ASan looks for leaks itself. Lookup's bounded histories are still filling,
    # which takes about 1,000 kB of this allowance.
    if not sanitizers:
        assert resident[-1] - resident[1] < 2500, resident
