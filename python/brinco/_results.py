"""What comes out of an engine. The native side gives each class's fields in order."""

import json
from dataclasses import dataclass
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
    guessed_by: list[Literal["model", "lookup", "prediction", "schema"]]  # empty if the target wrote it alone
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
    cached_tokens: int  # prompt tokens that the target did not have to read
    draft_read_tokens: int  # tokens of the prompt that the draft model read
    first_token_seconds: float  # from the submission
    decode_seconds: float  # from the first token to the last, drafting included
    draft_seconds: float  # the part of decode_seconds in drafters
    verify_seconds: float  # the part of decode_seconds in the target's passes
    queue_seconds: float  # the part of first_token_seconds before the target began to read
    saved_seconds: float  # an estimate of what speculation saved; may be negative
    guessed_rounds: int  # rounds that checked at least one guess
    preemptions: int  # times that it gave up its cache to an older request
    prediction_accepted: int
    prediction_rejected: int
    accepted_at: list[int]  # `accepted` by depth


@dataclass(frozen=True, slots=True)
class Result:
    text: str
    prompt_tokens: list[int]
    tokens: list[int]  # with the final EOS, if one came
    finish_reason: Literal["stop", "length", "cancelled"]
    seed: int
    logprobs: list[Logprobs]  # one for each of `tokens`, if asked for
    prompt_logprobs: list[Logprobs]  # one for each prompt token after the first, if asked for
    fallback: str  # why speculation was limited, if it was
    held_back: str  # why most rounds did without guesses, if they did
    stats: Stats

    def __str__(self) -> str:
        return self.text

    def json(self) -> Any:
        """The text, parsed. Raises ValueError unless it is JSON, as when a limit has cut it short."""
        return json.loads(self.text)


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


def to_result(fields: tuple[Any, ...]) -> Result:
    text, prompt_tokens, tokens, reason, seed, logprobs, prompt_logprobs, fallback, held_back, stats = fields
    logprobs, prompt_logprobs = ([Logprobs(*one) for one in some] for some in (logprobs, prompt_logprobs))
    return Result(
        text, prompt_tokens, tokens, reason, seed, logprobs, prompt_logprobs, fallback, held_back, Stats(*stats)
    )
