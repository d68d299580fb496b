"""The file that compare.py writes and chart.py reads, and its summary statistics."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path


class BenchmarkError(Exception):
    """A failure with a one-line message for the user."""


@dataclass(frozen=True)
class Workload:
    """What two runs must share to be compared."""

    model: str
    draft: str
    format: str
    prompts: str
    prompt_count: int
    prompt_digest: str
    max_tokens: int
    threads: int
    cpu: str


@dataclass(frozen=True)
class Setting:
    engine: str
    name: str
    flags: str
    speculative: bool


@dataclass(frozen=True)
class Reply:
    tokens: int
    decoded_tokens: int  # those after the first pass, which is timed with the prompt
    first_token_seconds: float
    decode_seconds: float
    digest: str


@dataclass
class Run:
    setting: Setting
    workload: Workload
    version: str
    rounds: list[list[Reply]] = field(default_factory=list)  # each holds one reply a prompt, in file order
    read_tokens_per_second: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Summary:
    """Sums are for one round. Ratios are None when the engine has no plain run of the workload."""

    run: Run
    tokens: float
    request_seconds: float
    decode_ms: float
    decode_ms_range: tuple[float, float]
    decode_speedup: float | None
    request_speedup: float | None
    changed: int | None
    read_tokens_per_second: float | None


def decode_ms(*rounds: Sequence[Reply]) -> float:
    """Total time over total tokens, so that a long reply weighs more than a short one."""
    replies = [reply for one in rounds for reply in one]
    tokens = sum(reply.decoded_tokens for reply in replies)
    if tokens == 0:
        raise BenchmarkError("no reply went past its first pass, so there is no decoding to time")
    return 1000 * sum(reply.decode_seconds for reply in replies) / tokens


def fastest(runs: Sequence[Run], engine: str, *, speculative: bool) -> Run | None:
    matching = [run for run in runs if run.setting.engine == engine and run.setting.speculative == speculative]
    return min(matching, key=lambda run: decode_ms(*run.rounds), default=None)


def summarise(run: Run, runs: Sequence[Run]) -> Summary:
    """Compares `run` with the fastest plain run of the same engine and workload."""

    def seconds(of: Run) -> float:
        return sum(r.first_token_seconds + r.decode_seconds for one in of.rounds for r in one) / len(of.rounds)

    def tokens(of: Run) -> float:
        return sum(reply.tokens for one in of.rounds for reply in one) / len(of.rounds)

    plain = fastest([other for other in runs if other.workload == run.workload], run.setting.engine, speculative=False)
    by_round = [decode_ms(one) for one in run.rounds]
    reads = run.read_tokens_per_second
    changed = None
    if plain:
        changed = sum(
            any(one[i].digest != reply.digest for one in run.rounds) for i, reply in enumerate(plain.rounds[0])
        )
    return Summary(
        run=run,
        tokens=tokens(run),
        request_seconds=seconds(run),
        decode_ms=decode_ms(*run.rounds),
        decode_ms_range=(min(by_round), max(by_round)),
        decode_speedup=decode_ms(*plain.rounds) / decode_ms(*run.rounds) if plain else None,
        # Per token, since a changed reply may have another length.
        request_speedup=(seconds(plain) / tokens(plain)) / (seconds(run) / tokens(run)) if plain else None,
        changed=changed,
        read_tokens_per_second=len(reads) / sum(1 / speed for speed in reads) if reads else None,
    )


def load(path: Path) -> list[Run]:
    try:
        return [
            Run(
                Setting(**run["setting"]),
                Workload(**run["workload"]),
                run["version"],
                [[Reply(**reply) for reply in one] for one in run["rounds"]],
                run["read_tokens_per_second"],
            )
            for run in json.loads(path.read_text(encoding="utf-8-sig"))["runs"]
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise BenchmarkError(f"{path}: not a results file of compare.py ({error})") from error


def add(path: Path, new: Sequence[Run]) -> None:
    """Adds runs to the file. Each replaces an earlier run of its setting and workload, so builds are never mixed."""
    runs = {(run.setting, run.workload): run for run in [*(load(path) if path.exists() else []), *new]}
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps({"runs": [asdict(run) for run in runs.values()]}, indent=1) + "\n", encoding="utf-8")
    partial.replace(path)
