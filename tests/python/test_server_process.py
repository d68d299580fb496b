"""How `brinco serve` starts and stops."""

import contextlib
import fcntl
import os
import re
import signal
import socket
import subprocess

import pytest

from server import COMPLETIONS, ENDLESS, SHORT, raw_request, wait_until


def test_the_start_names_the_budget_and_the_url(serve, tiny):
    server = serve(tiny, "-d", tiny, "--cache-tokens", 1000, "--served-model-name", "hare")
    facts = server.facts
    assert facts["url"] == f"http://127.0.0.1:{server.port}" and facts["draft"] == str(tiny)
    assert facts["model"] == server.get("/v1/models").json()["data"][0]["id"] == "hare"
    assert facts["context"] == 256 and 1000 <= facts["cache_tokens"] < 1500
    assert facts["memory_bytes"] == facts["weight_bytes"] + facts["cache_bytes"] + facts["working_bytes"]
    memory, serving = server.log().splitlines()
    assert f"cache for {facts['cache_tokens']} tokens" in memory and facts["url"] in serving


def test_flags_are_the_defaults_of_requests(serve, brinco, tiny):
    flags = ["-n", 9, "--ignore-eos", "--temperature", 0.8, "--top-k", 5, "--seed", 3]
    server = serve(tiny, *flags, "--quiet")
    log = server.log()
    text = server.answer(COMPLETIONS, {"prompt": "Hi"})["choices"][0]["text"]
    assert text == brinco.generate(tiny, "Hi", "--raw", *flags)["text"]
    assert server.answer(COMPLETIONS, {"prompt": "Hi", "max_tokens": 2})["usage"]["completion_tokens"] == 2
    assert server.log() == log


def test_every_flag_is_in_the_manual(brinco, pytestconfig):
    flags = set(re.findall(r"--[a-z][a-z-]+", brinco.run("serve", "--help").stdout))
    manual = "".join((pytestconfig.rootpath / "docs" / page).read_text() for page in ["server.md", "cli.md"])
    assert "--api-key" in flags and flags <= set(re.findall(r"--[a-z][a-z-]+", manual))


@pytest.mark.parametrize(
    "flags",
    [
        ["--port", 65536],
        ["--host", ""],
        ["--alias", ""],
        ["--api-key", " "],
        ["--api-key", "clé"],
        ["--allow-origin", "example.com"],
        ["--allow-origin", "https://example.com/chat"],
        ["--allow-host", "http://example.com"],
        ["--max-header-size", "1MB"],
        ["--idle-timeout", 0],
        ["--drafters", "oracle"],
        ["--logit-bias", "99999=1"],
    ],
)
def test_a_wrong_flag_stops_the_start(brinco, tiny, flags):
    assert brinco.error("serve", "-m", tiny, "--port", 0, *flags, status=2).startswith(f"brinco: {flags[0]}: ")


def test_a_taken_port_is_reported_before_the_model_is_looked_at(brinco, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port}: Address already in use" in brinco.error("serve", "-m", tmp_path, "--port", port)


def test_a_port_can_be_used_again_at_once(serve, tiny):
    first = serve(tiny)
    with first.connect() as wire:
        wire.send(raw_request("GET", "/health")).reply()
        first.stop()
    assert serve(tiny, "--port", first.port).get("/health").status == 200


def test_models_that_do_not_fit_are_refused_with_the_figures(brinco, tiny):
    message = brinco.error("serve", "-m", tiny, "--port", 0, "--memory", "300MB", "--cache-tokens", 10**6)
    assert re.search(r"300 MB is allowed, but the weights need \d+ MB, a cache of 1000000 tokens \d+ MB", message)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys_from_every_source_count(serve, tiny, tmp_path, encoding):
    file = tmp_path / "keys.txt"
    file.write_bytes("one\r\n\r\n# Zoë's\r\n  two\t# staging\r\nthree#3".encode(encoding))
    server = serve(tiny, "--api-key-file", file, "--api-key", "four", env={"BRINCO_API_KEY": "five\n"})
    assert server.facts["api_keys"] == 5
    assert {server.get("/v1/models", key=key).status for key in ["one", "two", "three#3", "four", "five"]} == {200}
    server.get("/v1/models").error(401)


def test_a_source_with_no_key_never_leaves_the_server_open(brinco, tiny, tmp_path):
    start, file = ["serve", "-m", tiny, "--port", 0], tmp_path / "keys.txt"
    assert str(file) in brinco.error(*start, "--api-key-file", file)
    file.write_text("\n# none yet\n")
    assert "holds no API key" in brinco.error(*start, "--api-key-file", file)
    file.write_text("good\nsecret\x01\n")
    message = brinco.error(*start, "--api-key-file", file)
    assert "line 2" in message and "secret" not in message.replace(str(file), "")
    assert "BRINCO_API_KEY" in brinco.error(*start, env={"BRINCO_API_KEY": ""}, status=2)


@pytest.mark.parametrize("keys, warns", [([], True), (["--api-key", "a"], False)])
def test_a_server_on_every_address_warns_if_it_has_no_key(serve, tiny, keys, warns):
    alone = ["unshare", "--map-root-user", "--net"]  # in a network of its own, which nothing else can reach
    if subprocess.run([*alone, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine gives no network namespace")
    server = serve(tiny, "--host", "0.0.0.0", *keys, under=alone)
    assert server.url == f"http://127.0.0.1:{server.port}"
    assert (f"Warning: anyone who can reach 0.0.0.0:{server.port}" in server.log()) == warns


def test_a_log_that_nobody_reads_stalls_nothing(serve, tiny):
    unread, log = os.pipe()
    size = fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, 8192)
    server = serve(tiny, stderr=log)
    for _ in range(size // 50):
        server.get("/health", headers={"Host": "evil.example"}).error(403)
    assert server.post(COMPLETIONS, SHORT).status == 200
    server.stop()
    os.close(unread)
    os.close(log)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_what_runs_and_refuses_what_is_new(serve, roomy, number):
    server = serve(roomy, "--cache-tokens", 400_000)
    # The first takes every page, so the others cannot end before it has gone.
    with server.begin({"prompt": [5] * 399_990, "max_tokens": 1}) as blocker, server.connect() as idle:
        server.wait_for_requests(1)
        body = SHORT | {"prompt": [6] * 1000, "max_tokens": 200}
        with server.begin(body) as whole, server.begin(body | {"stream": True}) as streamed:
            wait_until(lambda: server.metric("num_requests_running") + server.metric("num_requests_waiting") == 3)
            server.signal(number)
            wait_until(lambda: server.get("/health").status == 503)
            assert "Finishing 3 requests" in server.log()
            server.post(COMPLETIONS, SHORT).error(503)
            blocker.close()
            answer = whole.reply().json()
            assert answer["usage"]["completion_tokens"] == 200
            text = "".join(event["choices"][0]["text"] for event in streamed.reply().events())
            assert text == answer["choices"][0]["text"]
            server.stop()
            assert idle.ended()


@pytest.mark.parametrize("cause", ["time limit", "second signal"])
def test_a_drain_can_be_cut_short(serve, roomy, cause):
    server = serve(roomy, "--drain-timeout", 0.1 if cause == "time limit" else 1000)
    # The short prompt starts the stream. The long one produces no output yet, so the socket has room for the error.
    quiet = {"prompt": [[5], [6] * 400_000], "max_tokens": 2, "stream": True}
    with server.begin(ENDLESS) as whole, contextlib.ExitStack() as stack:
        server.wait_for_requests(1)
        stream = stack.enter_context(server.begin(quiet)).response()
        server.signal()
        if cause == "second signal":
            wait_until(lambda: "Finishing" in server.log())
            server.signal()
        last = stream.read().split(b"\n\n")[-2]
        assert last.startswith(b'data: {"error"') and b"shutting_down" in last
        whole.reply().error(503)
        server.stop()
        assert cause in server.log()
