"""Measures how long a prefill stalls other streams. guidellm gives only a request's mean inter-token latency."""

import http.client
import itertools
import json
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

import engines
from results import BenchmarkError

STREAMS = 4
STEADY_SECONDS = 3  # of decoding before the long prompt is sent
SHORT_REQUEST_DELAY_SECONDS = 1  # from the long prompt to a short request
BURST_SECONDS = 0.005  # events closer than this came from one pass


@dataclass(frozen=True)
class Arrival:
    engine: str
    gaps_before_ms: list[float]
    gaps_during_ms: list[float]
    long_first_token_ms: float
    short_first_token_ms: float


def percentile(values: Sequence[float], percent: int) -> float:
    """The nearest-rank percentile, which is always one of the values."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def gaps_ms(times: Sequence[float], start: float, end: float) -> list[float]:
    """The pauses of one stream that ended after `start` and began before `end`."""
    pairs = itertools.pairwise(times)
    return [1000 * (b - a) for a, b in pairs if b > start and a < end and b - a > BURST_SECONDS]


def chat(prompt: str, max_tokens: int) -> dict[str, object]:
    return {"messages": [{"role": "user", "content": prompt}], "max_tokens": max_tokens, "temperature": 0}


def warm_up(server: engines.Server) -> None:
    """Loads the weights into memory, with a request too short to affect the drafters' statistics."""
    status, answer = server.request("/v1/chat/completions", chat("Hello", 2))
    if status != http.HTTPStatus.OK:
        raise BenchmarkError(f"{server.name}: HTTP {status}: {engines.last_lines(answer.decode(errors='replace'))}")


class TimedStream(threading.Thread):
    """Sends one streamed request, and records when each piece of text arrives."""

    def __init__(self, server: engines.Server, path: str, body: dict[str, object]) -> None:
        super().__init__(daemon=True)
        self.times: list[float] = []
        self.started = threading.Event()  # set at the first text, or at the end
        self.stopping = False
        self.connection = http.client.HTTPConnection(engines.LOOPBACK, server.port, timeout=engines.REQUEST_SECONDS)
        self.sent = time.monotonic()
        self.connection.request("POST", path, json.dumps(body | {"stream": True}), {"Content-Type": "application/json"})
        self.start()

    def run(self) -> None:
        try:
            for line in self.connection.getresponse():
                for choice in json.loads(line[5:]).get("choices", []) if line.startswith(b"data: {") else []:
                    if choice.get("text") or choice.get("delta", {}).get("content") or choice.get("finish_reason"):
                        self.times.append(time.monotonic())
                        self.started.set()
                if self.stopping:
                    break
        finally:
            self.connection.close()
            self.started.set()

    def first_token(self) -> float:
        self.started.wait()
        if not self.times:
            raise BenchmarkError("a stream ended with no text")
        return self.times[0]


def measure(server: engines.Server, prompts: Sequence[str], long_prompt: list[int]) -> Arrival:
    streams = [TimedStream(server, "/v1/chat/completions", chat(prompt, 600)) for prompt in prompts[:STREAMS]]
    steady = max(stream.first_token() for stream in streams)
    time.sleep(STEADY_SECONDS)
    long = TimedStream(server, "/v1/completions", {"prompt": long_prompt, "max_tokens": 1, "temperature": 0})
    time.sleep(SHORT_REQUEST_DELAY_SECONDS)
    short = TimedStream(server, "/v1/chat/completions", chat(prompts[STREAMS], 1))
    waits = [1000 * (one.first_token() - one.sent) for one in (long, short)]
    for stream in streams:
        stream.stopping = True
    for stream in streams:
        stream.join()
    before = [
        gap for stream in streams for gap in gaps_ms([t for t in stream.times if t < long.sent], steady, math.inf)
    ]
    during = [gap for stream in streams for gap in gaps_ms(stream.times, long.sent, long.first_token())]
    if not before or not during:
        raise BenchmarkError(f"{server.name}: the replies ended before the long prompt came")
    return Arrival(server.name, before, during, *waits)


def table(arrivals: Sequence[Arrival]) -> list[str]:
    rows = [
        "| Server | p95 pause before, ms | p95 pause meanwhile | Longest | The long prompt's first token "
        "| A short one's, sent a second later |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for one in arrivals:
        pauses = percentile(one.gaps_before_ms, 95), percentile(one.gaps_during_ms, 95), max(one.gaps_during_ms)
        cells = [f"{ms:,.0f}" for ms in (*pauses, one.long_first_token_ms, one.short_first_token_ms)]
        rows.append("| " + " | ".join([one.engine, *cells]) + " |")
    return rows
