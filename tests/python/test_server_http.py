"""The server's HTTP, byte by byte: the protocol, who may call, and the limits."""

import contextlib
import json
import os
import resource
import select
import socket
import time
from pathlib import Path

import pytest

from server import COMPLETIONS, ENDLESS, SHORT, raw_request, wait_until

BODY = json.dumps(SHORT).encode()
LIMIT = 10_000
KEY, OTHER_KEY = "sk-first", "sk-second"
APP = "http://app.example:3000"


@pytest.fixture(scope="module")
def server(serve_for_module, tiny):
    return serve_for_module(tiny, "--max-body-size", LIMIT, "--max-header-size", "2kB")


@pytest.fixture(scope="module")
def guarded(serve_for_module, tiny):
    keys = ["--api-key", KEY, "--api-key", OTHER_KEY]
    origins = ["--allow-origin", f"{APP.upper()}/,https://b.example:443", "--allow-origin", "vscode-webview://*"]
    return serve_for_module(tiny, *keys, *origins, "--allow-host", "LLM.example:443", "--allow-host", "*.corp.example")


def text_of(reply):
    assert reply.status == 200, reply.text
    return reply.json()["choices"][0]["text"]


@pytest.fixture(scope="module")
def expected(brinco, tiny):
    return brinco.generate(tiny, SHORT["prompt"], "--raw", "-n", SHORT["max_tokens"], "--ignore-eos")["text"]


def chunked(*pieces, end=b"0\r\n\r\n"):
    head = raw_request("POST", COMPLETIONS, headers={"Transfer-Encoding": "chunked"})
    return head + b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces) + end


def test_pipelined_requests_are_answered_in_order(server, expected):
    post, stream = raw_request("POST", COMPLETIONS, SHORT), raw_request("POST", COMPLETIONS, SHORT | {"stream": True})
    rest = [raw_request("HEAD", "/v1/models"), raw_request("GET", "/nothing"), b"\r\n", chunked(BODY), post]
    with server.connect() as wire:
        wire.send(b"".join([post, stream, *rest]) * 20)
        for _ in range(20):
            assert text_of(wire.reply()) == expected
            assert "".join(event["choices"][0]["text"] for event in wire.reply().events()) == expected
            assert int(wire.reply("HEAD").headers["Content-Length"]) > 0
            wire.reply().error(404)
            assert text_of(wire.reply()) == text_of(wire.reply()) == expected


@pytest.mark.parametrize(
    "sent", [raw_request("POST", COMPLETIONS, SHORT), chunked(BODY[:9], BODY[9:], end=b"0;a=b\r\nTrailer: c\r\n\r\n")]
)
def test_a_request_may_be_split_at_any_byte(server, expected, sent):
    with server.connect() as wire, server.connect() as other:
        for split in range(1, len(sent)):
            wire.send(sent[:split])
            other.send(raw_request("GET", "/health")).reply()  # by now the server has read the first part
            assert text_of(wire.send(sent[split:]).reply()) == expected


def test_a_stream_asks_proxies_not_to_buffer(server):
    headers = server.post(COMPLETIONS, SHORT | {"stream": True}).headers
    assert headers["X-Accel-Buffering"] == "no" and "no-cache" in headers["Cache-Control"]


def test_http_1_0(server, expected):
    with server.connect() as wire:
        wire.send(raw_request("GET", "/health", headers={"Host": None, "Connection": "keep-alive"}, version="1.0"))
        assert wire.reply().headers["Connection"] == "keep-alive"
        reply = wire.send(raw_request("POST", COMPLETIONS, SHORT | {"stream": True}, version="1.0")).reply()
        assert "Transfer-Encoding" not in reply.headers
        assert "".join(event["choices"][0]["text"] for event in reply.events()) == expected


@pytest.mark.parametrize("options", [{"version": "1.0"}, {"headers": {"Connection": "close"}}])
def test_the_connection_closes_when_asked(server, options):
    with server.connect() as wire:
        assert wire.send(raw_request("GET", "/health", **options)).reply().headers["Connection"] == "close"
        assert wire.ended()


def test_a_half_closed_connection_still_gets_immediate_responses(server):
    with server.connect() as wire:
        wire.send(raw_request("GET", "/health") * 100 + raw_request("POST", COMPLETIONS, SHORT)[:-1])
        wire.socket.shutdown(socket.SHUT_WR)
        assert [wire.reply().status for _ in range(101)] == [200] * 100 + [400]


def test_expect_continue(server, expected):
    with server.connect() as wire:
        wire.send(raw_request("POST", COMPLETIONS, headers={"Expect": "100-Continue", "Content-Length": len(BODY)}))
        assert wire.file.readline() + wire.file.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        assert text_of(wire.send(BODY).reply()) == expected
        wire.send(raw_request("POST", COMPLETIONS, headers={"Expect": "100-continue", "Content-Length": LIMIT + 1}))
        assert wire.file.readline().startswith(b"HTTP/1.1 413 ")


def test_an_offer_to_upgrade_is_ignored(server, expected):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    assert text_of(server.post(COMPLETIONS, SHORT, headers=headers)) == expected


@pytest.mark.parametrize(
    "target", ["/v1/models/", "/v1/models?api-version=1", "//v1//models", "http://localhost/v1/models"]
)
def test_spellings_of_a_path(server, target):
    assert server.get(target).json()["data"][0]["id"] == server.model


def test_a_wrong_method_is_told_the_right_one(server):
    for reply, allowed in [(server.get(COMPLETIONS), "POST"), (server.post("/", SHORT), "GET")]:
        reply.error(405)
        assert allowed in reply.headers["Allow"]


def test_localhost_is_both_ipv4_and_ipv6(server):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    assert server.facts["addresses"] == [f"127.0.0.1:{server.port}", f"[::1]:{server.port}"]
    with server.connect(address="::1") as wire:
        assert wire.send(raw_request("GET", "/health", headers={"Host": f"[::1]:{server.port}"})).reply().status == 200


UNREADABLE = {
    "words": (400, b"hello there\r\n\r\n"),
    "tls": (400, b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03"),
    "http2": (400, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
    "negative length": (400, raw_request("POST", COMPLETIONS, headers={"Content-Length": -1})),
    "two lengths": (400, raw_request("POST", COMPLETIONS, BODY, {"content-length": 1})),
    "length and chunks": (400, raw_request("POST", COMPLETIONS, BODY, {"Transfer-Encoding": "chunked"})),
    "unknown coding": (400, raw_request("POST", COMPLETIONS, headers={"Transfer-Encoding": "gzip"})),
    "bad chunk": (400, chunked(end=b"zz\r\n")),
    "compressed": (415, raw_request("POST", COMPLETIONS, BODY, {"Content-Encoding": "gzip"})),
    "expectation": (417, raw_request("POST", COMPLETIONS, BODY, {"Expect": "miracles"})),
    "long target": (431, raw_request("GET", "/" + "a" * 3000)),
    "long header": (431, raw_request("GET", "/health", headers={"Cookie": "a" * 100_000})),
    "many headers": (431, raw_request("GET", "/health", headers={f"X-{i}": "a" for i in range(300)})),
    "endless chunk line": (431, chunked(end=b"1;" + b"a" * 3000)),
    "one byte over": (413, raw_request("POST", COMPLETIONS, BODY.ljust(LIMIT + 1))),
    "chunks one byte over": (413, chunked(BODY.ljust(LIMIT), b" ")),
    "huge length": (413, raw_request("POST", COMPLETIONS, headers={"Content-Length": 2**63})),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_what_cannot_be_read_is_refused_and_ends_the_connection(server, case):
    status, sent = UNREADABLE[case]
    with server.connect() as wire:
        wire.send(sent).reply().error(status)
        assert wire.ended()


def test_a_body_at_the_limit_is_served(server, expected):
    assert text_of(server.post(COMPLETIONS, BODY.ljust(LIMIT))) == expected
    with server.connect() as wire:
        assert text_of(wire.send(chunked(BODY, b" " * (LIMIT - len(BODY)))).reply()) == expected


def test_a_client_that_sends_everything_before_it_reads_gets_its_413(server):
    assert str(LIMIT) in server.post(COMPLETIONS, b" " * 50_000_000).error(413)["message"]


def test_bodies_together_are_limited(server):
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(server.connect()) for _ in range(33)]
        for wire in wires:
            wire.send(raw_request("POST", COMPLETIONS, BODY.ljust(LIMIT))[:-1])
        (refused,) = wait_until(lambda: [wire for wire in wires if select.select([wire.socket], [], [], 0)[0]])
        assert refused.reply().error(429)["code"] == "too_many_bodies"
        assert all(wire.send(b" ").reply().status == 200 for wire in wires if wire is not refused)


def test_the_page_needs_no_key_and_has_security_headers(guarded):
    reply = guarded.get("/?a=b")
    assert reply.status == 200 and reply.headers["Content-Type"].startswith("text/html")
    policy = reply.headers["Content-Security-Policy"]
    assert "script-src 'self'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert guarded.get("/icon.svg").status == guarded.get("/health").status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": f"Bearer {KEY}"},
        {"authorization": f"bearer   {OTHER_KEY} "},
        {"X-Api-Key": KEY},
        {"Authorization": "Bearer none", "X-Api-Key": KEY},
    ],
)
def test_a_right_key(guarded, expected, headers):
    assert text_of(guarded.post(COMPLETIONS, SHORT, headers=headers)) == expected


@pytest.mark.parametrize(
    "given", [None, "Bearer", KEY, f"Basic {KEY}", f"Bearer {KEY[:-1]}", f"Bearer {KEY}x", f"Bearer {KEY.upper()}"]
)
def test_a_wrong_key(guarded, given):
    reply = guarded.post(COMPLETIONS, SHORT, headers={"Authorization": given})
    assert reply.error(401)["code"] == "invalid_api_key" and reply.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    "path", ["/v1/models", "/metrics", "/tokenize", "/nothing", "/health/../metrics", "/metrics?/health"]
)
def test_every_other_path_needs_a_key(guarded, path):
    guarded.get(path).error(401)


def test_hosts(guarded, server):
    own = ["localhost", "LOCALHOST.:1", "app.localhost", "127.0.0.2", "[::1]:80", "0.0.0.0:1", socket.gethostname()]
    listed = ["llm.example", "llm.example:8443", "a.corp.example"]
    foreign = ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "xcorp.example", "192.0.2.1"]

    def statuses(which, hosts):
        return {which.get("/health", headers={"Host": host}).status for host in hosts}

    assert statuses(server, own) == statuses(guarded, own + listed) == {200}
    assert statuses(server, listed + foreign) == statuses(guarded, foreign) == {403}
    assert statuses(server, [None, "", "localhost:x", "evil.example@localhost", "[::1"]) == {400}
    assert "--allow-host" in server.get("http://evil.example/health").error(403)["message"]
    server.get("/health", headers={"host": "evil.example"}).error(400)  # beside the usual one


def test_origins(guarded, server):
    listed = [APP, "https://b.example", "vscode-webview://0a1b"]
    foreign = [
        "http://evil.example",
        "null",
        "",
        "http://localhost:1",
        "http://127.0.0.1",
        f"{APP}0",
        "http://b.example",
    ]
    for origin in [*listed, guarded.url, f"http://localhost:{guarded.port}"]:
        reply = guarded.post(COMPLETIONS, SHORT, key=KEY, headers={"Origin": origin})
        assert reply.status == 200 and reply.headers["Access-Control-Allow-Origin"] == origin
    assert guarded.get("/", headers={"Host": "llm.example", "Origin": "https://llm.example"}).status == 200
    for which, origin in [(guarded, one) for one in foreign] + [(server, one) for one in listed + foreign]:
        for method in ["POST", "OPTIONS"]:
            reply = which.request(method, COMPLETIONS, SHORT, key=KEY, headers={"Origin": origin})
            assert (
                "--allow-origin" in reply.error(403)["message"] and "Access-Control-Allow-Origin" not in reply.headers
            )


def test_an_allowed_origin_gets_preflights_and_can_read_errors(guarded):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    reply = guarded.request("OPTIONS", COMPLETIONS, headers={"Origin": APP} | asked)
    assert reply.status == 204 and "POST" in reply.headers["Access-Control-Allow-Methods"]
    assert reply.headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
    refused = guarded.post(COMPLETIONS, SHORT, headers={"Origin": APP})
    assert refused.status == 401
    assert reply.headers["Access-Control-Allow-Origin"] == refused.headers["Access-Control-Allow-Origin"] == APP


def test_a_star_allows_every_origin_and_host(serve, tiny):
    server = serve(tiny, "--allow-origin", "*", "--allow-host", "*")
    assert server.get("/health", headers={"Host": "a.example", "Origin": "null"}).status == 200


def test_nothing_of_a_client_reaches_the_log(guarded):
    word = "zanahoria"
    lines = guarded.log().count("\n")
    for body in [{"prompt": word, "model": word, "user": word}, {"prompt": word, word: word}, word.encode()]:
        guarded.post(f"{COMPLETIONS}?{word}", body, key=KEY)
    guarded.request(word, f"/{word}", key=KEY)
    for header in ["Host", "Origin", "Authorization", "Transfer-Encoding", "Content-Length"]:
        guarded.get("/v1/models", headers={header: word})
    log = guarded.log()
    assert log.count("\n") >= lines + 5 and word not in log and KEY not in log


@pytest.mark.parametrize("flag", ["--max-requests", "--max-connections"])
def test_a_full_server_says_429_and_is_still_healthy(serve, roomy, flag):
    server = serve(roomy, flag, 2)
    with server.begin(ENDLESS), server.begin(ENDLESS):
        server.wait_for_requests(2)
        reply = server.post(COMPLETIONS, SHORT)
        reply.error(429)
        assert reply.headers["Retry-After"] == "1" and server.get("/health").status == 200
    server.wait_until_idle()
    assert server.post(COMPLETIONS, SHORT).status == 200


def test_idle_connections_are_evicted(serve, tiny):
    server = serve(tiny, "--max-connections", 1)
    before = server.descriptors()
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(server.connect()) for _ in range(200)]
        assert server.post(COMPLETIONS, SHORT).status == 200
        assert server.descriptors() <= before + 1 + 64
        wires[0].reply().error(429)
        assert wires[-1].send(raw_request("GET", "/health")).reply().status == 200


def test_running_out_of_descriptors_causes_no_busy_loop_or_crash(serve, tiny, sanitizers):
    if "undefined" in sanitizers:
        pytest.skip("UBSan's own checks need descriptors")
    server = serve(tiny)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (server.descriptors() + 4,) * 2)

    def processor_seconds():
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(server.connect())
        assert server.get("/health").status == 200  # in the place of a silent one

    with contextlib.ExitStack() as stack:
        uploads = []
        for _ in range(4):
            uploads.append(stack.enter_context(server.connect()))
            uploads[-1].send(raw_request("POST", COMPLETIONS, headers={"Expect": "100-continue", "Content-Length": 9}))
            assert not uploads[-1].ended()
        late = stack.enter_context(server.connect()).send(raw_request("GET", "/health"))
        before = processor_seconds()
        time.sleep(0.5)
        assert processor_seconds() - before < 0.1
        uploads[0].close()
        assert late.reply().status == 200


def test_slow_clients_time_out_but_not_one_that_waits_for_the_engine(serve, roomy):
    server = serve(roomy, "--idle-timeout", 1)
    with contextlib.ExitStack() as stack:

        def connect(sent):
            return stack.enter_context(server.connect()).send(sent)

        patient = connect(raw_request("POST", COMPLETIONS, ENDLESS))
        silent, served = connect(b""), connect(raw_request("GET", "/health"))
        cut_short = connect(raw_request("POST", COMPLETIONS, SHORT)[:-1])
        slow_head = connect(b"GET /health HTTP/1.1\r\nCookie: ")
        slow_body = connect(raw_request("POST", COMPLETIONS, headers={"Content-Length": 10**6}))
        trickling = {slow_head.socket, slow_body.socket}
        while trickling := trickling - set(select.select(trickling, [], [], 0.05)[0]):
            for one in trickling:
                one.send(b"a")
        for wire in [cut_short, slow_head, slow_body]:
            wire.reply().error(408)
        assert served.reply().status == 200 and served.ended() and silent.ended()
        assert server.metric("num_requests_running") == 1 and not select.select([patient.socket], [], [], 0)[0]
