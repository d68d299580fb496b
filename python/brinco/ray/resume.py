"""Resumes a call on another replica when its own dies.

A reply depends only on the request and the seed. So the next replica starts again from the prompt, its events are
checked against those that the client has, and only what follows them is sent.
"""

import asyncio
import hashlib
import json
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, nullcontext
from typing import Any

from brinco.ray.messages import DONE, Call, Part, Response, error_response

QUARANTINE_SECONDS = 300
BUSY_PAUSE_SECONDS = 0.25
BUSY_TRIES = 240  # a minute in all

Event = dict[str, Any]


class ReplicaLost(Exception):
    """The replica died, or cannot be reached, before the end of its answer."""


class Diverged(Exception):
    """A replica's reply differs from what the client already has."""


class _EventDigest:
    """A count and a running hash of one choice's events."""

    def __init__(self) -> None:
        self.count = 0
        self.digest = b""

    def add(self, choice: Event) -> None:
        self.count += 1
        self.digest = hashlib.sha256(self.digest + json.dumps(choice).encode()).digest()


def _repeatable_part(choice: Event) -> Event:
    """Leaves out what may differ between two runs: tool call ids, and each token's drafter and time."""
    delta = choice.get("delta", {})
    return choice | {
        "delta": delta | {"tool_calls": [call | {"id": None} for call in delta.get("tool_calls", [])]},
        "token_details": [(token["id"], token["text"]) for token in choice.get("token_details", [])],
    }


def _encode(event: Event) -> bytes:
    return b"data: " + json.dumps(event, separators=(",", ":")).encode() + b"\n\n"


class Splicer:
    """Joins several runs of a call into one stream. Choices are tracked separately, since their order varies by run."""

    def __init__(self) -> None:
        self.begun = False  # The client has the headers of a stream.
        self.ended = False
        self._identity: Event = {}
        self._resumed = False
        # Both are keyed by choice, and None stands for the usage event.
        self._sent: defaultdict[int | None, _EventDigest] = defaultdict(_EventDigest)
        self._run: defaultdict[int | None, _EventDigest] = defaultdict(_EventDigest)
        self._held: Event | None = None

    def restart(self) -> None:
        """The next events are the first of another run."""
        self._resumed = bool(self._identity)
        self._run.clear()

    def push(self, events: bytes) -> bytes:
        """Returns the events that the client has not had yet. Raises Diverged."""
        self.begun = True
        return b"".join(self._take(line + b"\n\n") for line in events.split(b"\n\n") if line)

    def fail(self, error: Response) -> Part:
        """Returns the last part of an answer that ends with this error."""
        return b"data: " + error.body + b"\n\n" + DONE if self.begun else error

    def _take(self, line: bytes) -> bytes:
        if line == DONE:
            if any(self._run[index].count < sent.count for index, sent in self._sent.items()):
                raise Diverged
            self.ended = True
            return self._release_held() + line
        event = json.loads(line.removeprefix(b"data: "))
        if "error" in event:
            self._sent.clear()  # The run ends early with an error, which is not a divergence.
            return self._release_held() + line
        self._identity = self._identity or {key: event[key] for key in ("id", "created")}
        choice = event["choices"][0] if event["choices"] else {}
        if not self._is_new(choice):
            if self._held and "timings" in event:
                self._held |= {key: event[key] for key in ("seed", "timings")}
            return b""
        if not self._resumed:
            return line
        earlier = self._release_held()
        # A run's totals come with its last finish event, which the client may already have had. So hold each finish
        # event back until it is known whether it must carry them.
        if choice.get("finish_reason") and "timings" not in event:
            self._held = event | self._identity
            return earlier
        return earlier + _encode(event | self._identity)

    def _is_new(self, choice: Event) -> bool:
        run, sent = self._run[choice.get("index")], self._sent[choice.get("index")]
        run.add(_repeatable_part(choice))
        if run.count > sent.count:
            sent.count, sent.digest = run.count, run.digest
            return True
        if run.count == sent.count and run.digest != sent.digest:
            raise Diverged
        return False

    def _release_held(self) -> bytes:
        held, self._held = self._held, None
        return _encode(held) if held else b""


class Resumer:
    """Answers calls through `send`, which raises ReplicaLost. `report` gets "resumed", "diverged" or "abandoned"."""

    def __init__(
        self, send: Callable[[Call], AsyncGenerator[Part, None]], retries: int, report: Callable[[str], None]
    ) -> None:
        self._send = send
        self._retries = retries
        self._report = report
        self._suspect_lock = asyncio.Lock()
        self._quarantine: dict[bytes, float] = {}  # the end of each call's quarantine, by _fingerprint

    async def answer(self, call: Call) -> AsyncGenerator[Part, None]:
        if self._quarantine and self._quarantine.get(_fingerprint(call), 0) > time.monotonic():
            yield _lost("this request was running on replicas that died, and is refused for some minutes")
            return
        splicer = Splicer()
        try:
            for losses in range(self._retries + 1):
                if losses:
                    self._report("resumed")
                # Calls that lost two replicas run one at a time, so that a call that crashes replicas cannot use up
                # the retries of the others.
                async with (
                    self._suspect_lock if losses >= 2 else nullcontext(),
                    aclosing(self._run(call, splicer, wait_for_room=losses > 0)) as parts,
                ):
                    try:
                        async for part in parts:
                            yield part
                        return
                    except ReplicaLost:
                        splicer.restart()
            self._abandon(call)
            error = _lost(f"each replica that ran this request died before its end (retries: {self._retries})")
        except Diverged:
            self._report("diverged")
            error = error_response(
                500, "the replica died, and the next one's reply differs from what was sent", "resume_diverged"
            )
        yield splicer.fail(error)

    async def _run(self, call: Call, splicer: Splicer, wait_for_room: bool) -> AsyncGenerator[Part, None]:
        """One replica's answer. A call that was once accepted waits for room, since the survivors are often full."""
        for tries_left in reversed(range(BUSY_TRIES)):
            async with aclosing(self._send(call)) as parts:
                async for part in parts:
                    if isinstance(part, Response):
                        if wait_for_room and tries_left and part.status in (429, 503):
                            break
                        yield splicer.fail(part) if part.status >= 400 else part
                        return
                    begins = not splicer.begun
                    if (events := splicer.push(part)) or begins:
                        yield events
                    if splicer.ended:
                        return
                else:
                    raise ReplicaLost
            await asyncio.sleep(BUSY_PAUSE_SECONDS)

    def _abandon(self, call: Call) -> None:
        self._report("abandoned")
        # With no retries, every call on a dead replica ends here, and none is more suspect than another.
        if self._retries and call.body:
            now = time.monotonic()
            self._quarantine = {key: until for key, until in self._quarantine.items() if until > now}
            self._quarantine[_fingerprint(call)] = now + QUARANTINE_SECONDS


def _fingerprint(call: Call) -> bytes:
    return hashlib.sha256(call.tenant.encode() + b"\0" + call.body).digest()


def _lost(message: str) -> Response:
    return error_response(500, message, "replica_lost")
