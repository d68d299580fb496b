"""The results of requests. The native side gives each class's fields in order."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Logprobs:
    """The model's own distribution at one position, before any sampling setting."""

    token: int
    logprob: float
    top: list[tuple[int, float]]  # the likeliest tokens with their logprobs


@dataclass(frozen=True, slots=True)
class Chunk:
    """One generated token. Its text is empty while a character or a possible stop string is unfinished."""

    token: int
    text: str
    guessed_by: list[Literal["model", "head", "lookup", "prediction", "schema"]]  # empty if no drafter guessed it
    round: int  # chunks from one pass of the target have the same number
    seconds: float  # from the submission
    logprobs: Logprobs | None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Stats:
    rounds: int  # passes of the target after the one that gave the first token
    drafted: int  # guesses that the target checked
    accepted: int  # guesses that became part of the reply
    cached_tokens: int  # prompt tokens found in the prefix cache
    draft_read_tokens: int  # prompt tokens that the draft model prefilled
    first_token_seconds: float  # from the submission
    decode_seconds: float  # from the first token to the last, drafting included
    draft_seconds: float  # the part of decode_seconds in drafters
    verify_seconds: float  # the part of decode_seconds in the target's passes
    queue_seconds: float  # the part of first_token_seconds before the prefill began
    saved_seconds: float  # an estimate of what speculation saved; may be negative
    guessed_rounds: int  # rounds that checked at least one guess
    preemptions: int  # times that it gave up its KV cache pages to an older request
    prediction_accepted: int
    prediction_rejected: int
    accepted_at: list[int]  # `accepted` by depth


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: str  # a JSON object, as the model wrote it
    id: str


@dataclass(frozen=True, slots=True)
class Reply:
    """What one token adds to the reasoning, the content and the tool calls of a reply."""

    reasoning: str
    content: str
    tool_calls: list[ToolCall]


@dataclass(frozen=True, slots=True)
class Result:
    text: str
    prompt_tokens: list[int]
    tokens: list[int]  # with the final EOS, if one came
    finish_reason: Literal["stop", "length", "cancelled"]
    seed: int
    logprobs: list[Logprobs]  # one for each of `tokens`, if asked for
    prompt_logprobs: list[Logprobs]  # one for each prompt token after the first, if asked for
    fallback: str  # why speculation was limited, or else a note on the schema or the prompt
    held_back: str  # why most rounds did without guesses, if they did
    stats: Stats
    # The text of a chat reply, parsed as the server parses it. Any other reply is all content.
    reasoning: str = ""
    content: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)

    def __str__(self) -> str:
        return self.text

    def json(self) -> Any:
        """The reply after any reasoning, parsed. Raises ValueError unless it is JSON, as when a limit cut it short."""
        return json.loads(self.content if self.content and not self.tool_calls else self.text)


@dataclass(frozen=True, slots=True)
class Status:
    """An engine as of its last step."""

    running: int  # requests
    waiting: int
    passes: int  # of the target, since the load
    rows: int  # tokens in those passes: of prompts, replies and guesses


def to_chunk(fields: tuple[Any, ...]) -> Chunk:
    token, text, guessed_by, number, seconds, logprobs = fields
    return Chunk(token, text, guessed_by, number, seconds, logprobs and Logprobs(*logprobs))


def to_reply(fields: tuple[Any, ...]) -> Reply:
    reasoning, content, calls = fields
    return Reply(reasoning, content, [ToolCall(*call) for call in calls])


def to_result(fields: tuple[Any, ...]) -> Result:
    text, prompt_tokens, tokens, reason, seed, logprobs, prompt_logprobs, fallback, held_back, stats, parts = fields
    reply = to_reply(parts)
    return Result(
        text,
        prompt_tokens,
        tokens,
        reason,
        seed,
        [Logprobs(*one) for one in logprobs],
        [Logprobs(*one) for one in prompt_logprobs],
        fallback,
        held_back,
        Stats(*stats),
        reply.reasoning,
        reply.content,
        reply.tool_calls,
    )
