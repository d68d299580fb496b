#!/usr/bin/env python3
"""Checks `brinco plan` against `brinco bench` on prompts that it did not see.

Alternate prompts go to plan and to bench. Each CASE holds plan's flags for one target, such as
"-m openai-community/gpt2 -d distilbert/distilgpt2". Every candidate that plan offers is then benchmarked. Results are
added to the output as they come, and with no CASE the tables are printed from that file.
"""

import argparse
import json
import shlex
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compare import existing, positive
from engines import call
from results import BenchmarkError

Record = dict[str, Any]

SPEEDUP_TOLERANCE = 0.10
CHOICE_TOLERANCE = 0.05


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the JSON Lines file to add to")
    add("--brinco", type=existing, metavar="PROGRAM")
    add("--prompts", type=existing, metavar="FILE", help="one prompt a line")
    add("--every", type=positive, default=1, metavar="N", help="take every Nth pair of prompts")
    add("-n", "--max-tokens", type=positive, default=128, metavar="N")
    add("--skip", action="append", default=[], metavar="DRAFT", help="do not benchmark this draft, such as self")
    options = parser.parse_args(words)
    if options.cases and not (options.brinco and options.prompts):
        parser.error("a CASE needs --brinco and --prompts")
    return options


def split_prompts(prompts: Path, every: int, folder: Path) -> tuple[Path, Path]:
    lines = [line for line in prompts.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
    if len(lines) < 2:
        raise BenchmarkError(f"{prompts}: it takes at least two prompts")
    seen, unseen = folder / "seen.jsonl", folder / "unseen.jsonl"
    for first, path in enumerate((seen, unseen)):
        path.write_text("\n".join(lines[first :: 2 * every]) + "\n", encoding="utf-8")
    return seen, unseen


def run(options: argparse.Namespace, words: Sequence[str], prompts: Path, **labels: object) -> Record:
    start = time.monotonic()
    done = call([options.brinco, *words, "--prompts", prompts, "-n", str(options.max_tokens), "--json"])
    record = labels | {"kind": words[0], "seconds": time.monotonic() - start, "result": json.loads(done.stdout)}
    with options.output.open("a", encoding="utf-8") as output:
        print(json.dumps(record), file=output)
    print(f"{record['seconds']:.0f} s: {shlex.join(words)}", file=sys.stderr)
    return record


def measure(options: argparse.Namespace, case: str, seen: Path, unseen: Path) -> None:
    words = shlex.split(case)
    plan = run(options, ["plan", *words], seen, case=case)["result"]
    for number, candidate in enumerate(plan["candidates"]):
        if candidate["draft"] not in options.skip:
            run(options, ["bench", *shlex.split(candidate["command"])[2:]], unseen, case=case, candidate=number)


def short_name(model: Record, key: str) -> str:
    return Path(model[key]).name + (f", {model['format']}" if model["format"] else "")


def error(candidate: Record, bench: Record, key: str) -> float:
    return float(candidate[key] / bench["result"][key] - 1)


def candidate_row(plan: Record, bench: Record) -> list[str]:
    candidate, measured = plan["candidates"][bench["candidate"]], bench["result"]
    row = [short_name(plan, "model"), short_name(candidate, "draft")]
    for key in ("speedup", "request_speedup"):
        row += [f"{candidate[key]:.2f}x", f"{measured[key]:.2f}x", f"{error(candidate, bench, key):+.0%}"]
    textbook = f"{candidate['textbook']['speedup']:.2f}x" if candidate["textbook"] else ""
    return [*row, textbook, f"{candidate['tokens_per_pass']:.2f}", f"{measured['speculative']['tokens_per_pass']:.2f}"]


def target_row(planned: Record, benches: Sequence[Record]) -> list[str]:
    plan = planned["result"]
    measured = {bench["candidate"]: bench["result"]["request_speedup"] for bench in benches}
    chosen = measured.get(plan["candidates"].index(plan["recommended"]))
    share = None if chosen is None else chosen / max(measured.values())
    choice = "not run" if share is None else f"{share:.0%}, {'yes' if share >= 1 - CHOICE_TOLERANCE else 'no'}"
    seconds = sum(bench["seconds"] for bench in benches)
    times = [f"{planned['seconds']:.0f}", f"{seconds:.0f} for {len(benches)}", f"{planned['seconds'] / seconds:.2f}"]
    return [short_name(plan, "model"), short_name(plan["recommended"], "draft"), choice, *times]


def table(header: str, rows: Sequence[Sequence[str]]) -> str:
    names = header.split(" | ")
    return "\n".join("| " + " | ".join(row) + " |" for row in [names, ["---"] * len(names), *rows])


def tables(path: Path) -> str:
    runs: list[tuple[Record, list[Record]]] = []
    for record in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        if record["kind"] == "plan":
            runs.append((record, []))
        else:
            runs[-1][1].append(record)
    pairs = [(planned["result"], bench) for planned, benches in runs for bench in benches]
    errors = [abs(error(plan["candidates"][bench["candidate"]], bench, "speedup")) for plan, bench in pairs]
    if not errors:
        raise BenchmarkError(f"{path}: it holds no benchmark")
    by_candidate = table(
        "Target | Draft | Decoding, plan | bench | error | Requests, plan | bench | error | Textbook"
        " | Tokens a pass, plan | bench",
        [candidate_row(plan, bench) for plan, bench in pairs],
    )
    by_target = table(
        f"Target | Recommended | Of the best; within {CHOICE_TOLERANCE:.0%} | Planning, s | Benchmarking, s | Ratio",
        [target_row(planned, benches) for planned, benches in runs if benches],
    )
    close = sum(one <= SPEEDUP_TOLERANCE for one in errors)
    summary = f"{close} of {len(errors)} within {SPEEDUP_TOLERANCE:.0%}; mean error {sum(errors) / len(errors):.1%}"
    return f"{by_candidate}\n\nDecoding: {summary}\n\n{by_target}"


def main(words: Sequence[str] | None = None) -> None:
    options = parse_arguments(words)
    try:
        with tempfile.TemporaryDirectory() as folder:
            for case in options.cases:
                measure(options, case, *split_prompts(options.prompts, options.every, Path(folder)))
        print(tables(options.output))
    except (BenchmarkError, OSError) as failure:
        sys.exit(f"plan_accuracy.py: {failure}")


if __name__ == "__main__":
    main()
