#!/usr/bin/env python3
"""Times Brinco and its peers on one GGUF file: a pass by its number of tokens, plain decoding, and a long prompt.

The engines take turns, and a figure is the median over rounds of each round's median. In a pass Brinco computes logits
for every token, as verifying must, and llama-bench for the last alone. Only Brinco's decoding includes sampling. Both
favour the peers. Prompts are random tokens, as in llama-bench. The long one is read once a round, after a short one.
"""

import argparse
import json
import os
import random
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compare import existing, positive
from engines import call
from results import BenchmarkError
from settings import BRINCO, IK, LLAMA

TOKENS = (1, 2, 4, 6, 8, 16)
WARM_UP = 32
PROMPT = 512
REPLY = 32
COLUMNS = (*(f"pass of {tokens}" for tokens in TOKENS), "decoded token", f"prompt of {PROMPT}")

Times = list[float]  # milliseconds, for each of COLUMNS or for all but the last


@dataclass(frozen=True)
class Subject:
    model: Path
    threads: int
    repeats: int
    reads_prompt: bool

    def flags(self) -> list[str]:
        return ["-m", str(self.model), "-t", str(self.threads)]


def brinco_times(program: Path, subject: Subject) -> Times:
    curve = call([program, "bench", "--curve", "--json", *subject.flags(), "--rounds", str(subject.repeats)]).stdout
    passes = json.loads(curve)["pass_ms"]
    vocab = json.loads(call([program, "inspect", "--json", subject.model]).stdout)["vocab"]
    requests = [(WARM_UP, 1), *[(1, 1 + REPLY)] * subject.repeats]
    if subject.reads_prompt:
        requests.append((PROMPT, 1))
    rng = random.Random(0)
    lines = [{"prompt": rng.choices(range(vocab), k=prompt), "max_tokens": reply} for prompt, reply in requests]
    generate = [str(program), "generate", "--json", "--prompts", "-", "--spec", "off", "--ignore-eos", *subject.flags()]
    replies = call(generate, "\n".join(map(json.dumps, lines))).stdout.splitlines()
    stats = [json.loads(reply)["stats"] for reply in replies[1:]]
    decoding = statistics.median(one["decode_seconds"] for one in stats[: subject.repeats])
    times = [*(passes[str(tokens)] for tokens in TOKENS), 1000 * decoding / REPLY]
    return times + [1000 * one["first_token_seconds"] for one in stats[subject.repeats :]]


def llama_bench(folder: Path, flags: Sequence[str], prompts: Sequence[int]) -> dict[int, float]:
    """Milliseconds by the prompt's length, which is 0 for decoding."""
    output = call([str(folder / "llama-bench"), "-o", "json", *flags, "-p", ",".join(map(str, prompts))]).stdout
    # ik_llama.cpp prints remarks among its JSON.
    tests = json.loads("\n".join(line for line in output.splitlines() if not line.startswith("=")))
    return {test["n_prompt"]: statistics.median(test["samples_ns"]) / 1e6 for test in tests}


def peer_times(name: str, folder: Path, subject: Subject) -> Times:
    flags = [*subject.flags(), *(["-rtr", "1"] if name == IK else [])]
    short = llama_bench(folder, [*flags, "-r", str(subject.repeats), "-n", str(REPLY)], TOKENS)
    times = [*(short[tokens] for tokens in TOKENS), short[0] / REPLY]
    if not subject.reads_prompt:
        return times
    # llama.cpp would warm up on the long prompt itself.
    once = ["-r", "1", "-n", "0", *(["--no-warmup"] if name == LLAMA else [])]
    return [*times, llama_bench(folder, [*flags, *once], [WARM_UP, PROMPT])[PROMPT]]


def table(rounds: Mapping[str, Sequence[Times]]) -> str:
    medians = {
        name: [statistics.median(column) for column in zip(*times, strict=True)] for name, times in rounds.items()
    }
    rows = {name: [f"{ms:.1f}" for ms in times] for name, times in medians.items()}
    ours = medians.pop(BRINCO)
    fastest = [min(column) for column in zip(*medians.values(), strict=True)]
    rows["the faster peer over Brinco"] = [f"{peer / ms:.2f}x" for peer, ms in zip(fastest, ours, strict=True)]
    lines = ["| ms | " + " | ".join(COLUMNS[: len(ours)]) + " |", "|---" + "|--:" * len(ours) + "|"]
    return "\n".join(lines + ["| " + " | ".join([name, *cells]) + " |" for name, cells in rows.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("gguf", type=existing)
    add("--brinco", type=existing, required=True, metavar="PROGRAM")
    add("--llama-cpp", type=existing, metavar="DIR", help="the folder of llama.cpp's llama-bench")
    add("--ik-llama-cpp", type=existing, metavar="DIR", help="the folder of ik_llama.cpp's llama-bench")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), metavar="N", help="default: %(default)s")
    add("--rounds", type=positive, default=3, metavar="N", help="default: %(default)s")
    add("--repeats", type=positive, default=5, metavar="N", help="in each round; default: %(default)s")
    add("--no-prompt", action="store_true", help="leave out the long prompt, for which the peers load again")
    options = parser.parse_args()
    if not (options.llama_cpp or options.ik_llama_cpp):
        parser.error("no peer to time: give --llama-cpp or --ik-llama-cpp")
    subject = Subject(options.gguf, options.threads, options.repeats, not options.no_prompt)
    timers: dict[str, Callable[[], Times]] = {BRINCO: lambda: brinco_times(options.brinco, subject)}
    if options.ik_llama_cpp:
        timers[IK] = lambda: peer_times(IK, options.ik_llama_cpp, subject)
    if options.llama_cpp:
        timers[LLAMA] = lambda: peer_times(LLAMA, options.llama_cpp, subject)
    rounds: dict[str, list[Times]] = {name: [] for name in timers}
    try:
        for _ in range(options.rounds):
            for name, timer in timers.items():
                rounds[name].append(timer())
                print(name, *(f"{ms:.1f}" for ms in rounds[name][-1]), file=sys.stderr)
    except (BenchmarkError, OSError, ValueError) as error:
        sys.exit(f"curves.py: {error}")
    print(table(rounds))


if __name__ == "__main__":
    main()
