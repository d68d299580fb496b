#!/usr/bin/env python3
"""Times one pass by its number of tokens, for Brinco and its peers on one GGUF file. The engines take turns.

Brinco computes logits for every token, as verifying must. llama-bench computes them for the last alone, which favours
the peers. A figure is the median over rounds of each round's median.
"""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from compare import existing, positive
from engines import call
from results import BenchmarkError
from settings import BRINCO, IK, LLAMA

TOKENS = (1, 2, 4, 6, 8, 16)
REPEATS = "5"

Curve = dict[int, float]  # milliseconds by tokens


def brinco_curve(program: Path, model: Path, threads: int) -> Curve:
    command = [str(program), "bench", "--curve", "--json", "-m", str(model), "-t", str(threads), "--rounds", REPEATS]
    times = json.loads(call(command).stdout)["pass_ms"]
    return {tokens: times[str(tokens)] for tokens in TOKENS}


def peer_curve(folder: Path, flags: Sequence[str], model: Path, threads: int) -> Curve:
    command = [str(folder / "llama-bench"), "-m", str(model), "-t", str(threads), "-r", REPEATS, "-o", "json", *flags]
    output = call([*command, "-n", "0", "-p", ",".join(map(str, TOKENS))]).stdout
    # ik_llama.cpp prints remarks among its JSON.
    tests = json.loads("\n".join(line for line in output.splitlines() if not line.startswith("=")))
    return {test["n_prompt"]: statistics.median(test["samples_ns"]) / 1e6 for test in tests}


def table(rounds: Mapping[str, Sequence[Curve]]) -> str:
    medians = {name: [statistics.median(one[n] for one in curves) for n in TOKENS] for name, curves in rounds.items()}
    rows = {name: [f"{ms:.0f}" for ms in times] for name, times in medians.items()}
    ours = medians.pop(BRINCO)
    fastest = [min(column) for column in zip(*medians.values(), strict=True)]
    rows["the faster peer over Brinco"] = [f"{peer / ms:.2f}x" for peer, ms in zip(fastest, ours, strict=True)]
    lines = ["| ms a pass, by tokens | " + " | ".join(map(str, TOKENS)) + " |", "|---" + "|--:" * len(TOKENS) + "|"]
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
    options = parser.parse_args()
    if not (options.llama_cpp or options.ik_llama_cpp):
        parser.error("no peer to time: give --llama-cpp or --ik-llama-cpp")
    model, threads = options.gguf, options.threads
    timers: dict[str, Callable[[], Curve]] = {BRINCO: lambda: brinco_curve(options.brinco, model, threads)}
    if options.ik_llama_cpp:
        timers[IK] = lambda: peer_curve(options.ik_llama_cpp, ["-rtr", "1"], model, threads)
    if options.llama_cpp:
        timers[LLAMA] = lambda: peer_curve(options.llama_cpp, [], model, threads)
    rounds: dict[str, list[Curve]] = {name: [] for name in timers}
    try:
        for _ in range(options.rounds):
            for name, timer in timers.items():
                rounds[name].append(timer())
                print(name, *(f"{ms:.1f}" for ms in rounds[name][-1].values()), file=sys.stderr)
    except (BenchmarkError, OSError, ValueError) as error:
        sys.exit(f"curves.py: {error}")
    print(table(rounds))


if __name__ == "__main__":
    main()
