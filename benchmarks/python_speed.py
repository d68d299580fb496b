"""The Python package's speed beside the program's, on the same prompts, in interleaved rounds.

    PYTHONPATH=build/python python benchmarks/python_speed.py -m MODEL --quant q8_0 -d auto

Each run is a fresh process, and its texts must equal the program's. The program is timed by its own statistics, and
Python by the clock around its calls, so the binding's overhead is included. Loading is left out of both.
"""

import argparse
import asyncio
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import brinco

Run = tuple[float, list[str]]  # seconds, and the texts


def run_program(args: argparse.Namespace, prompts: list[str]) -> Run:
    command = [args.brinco, "generate", "--json", "--prompts", "-", "--temperature", "0"]
    for name in ("model", "draft", "quant", "threads", "max_tokens"):
        if getattr(args, name) is not None:
            command += ["--" + name.replace("_", "-"), str(getattr(args, name))]
    listed = "\n".join(json.dumps({"prompt": prompt}) for prompt in prompts)
    done = subprocess.run(command, input=listed.encode(), capture_output=True)
    if done.returncode != 0:
        sys.exit(done.stderr.decode())
    results = [json.loads(line) for line in done.stdout.splitlines()]
    seconds = sum(result["stats"]["first_token_seconds"] + result["stats"]["decode_seconds"] for result in results)
    return seconds, [result["text"] for result in results]


def run_python(args: argparse.Namespace, prompts: list[str], mode: str) -> Run:
    options: brinco.Options = {"max_tokens": args.max_tokens, "temperature": 0}
    with brinco.Engine(args.model, args.draft, quant=args.quant, threads=args.threads) as engine:
        requests: list[brinco.Prompt] = [
            [{"role": "user", "content": prompt}] if engine.has_chat_template else prompt for prompt in prompts
        ]

        async def awaited() -> list[str]:
            return ["".join([chunk.text async for chunk in engine.stream(prompt, **options)]) for prompt in requests]

        start = time.perf_counter()
        if mode == "generate":
            texts = [engine.generate(prompt, **options).text for prompt in requests]
        elif mode == "stream":
            texts = ["".join(chunk.text for chunk in engine.stream(prompt, **options)) for prompt in requests]
        else:
            texts = asyncio.run(awaited())
        return time.perf_counter() - start, texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("-d", "--draft")
    parser.add_argument("--quant")
    parser.add_argument("-t", "--threads", type=int)
    parser.add_argument("-n", "--max-tokens", type=int, default=96)
    parser.add_argument("--every", type=int, default=4, help="take every Nth of the built-in prompts")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--brinco", default=Path(__file__).parents[1] / "build/brinco")
    args = parser.parse_args()
    lines = Path(__file__).with_name("prompts.jsonl").read_text().splitlines()
    prompts = [json.loads(line)["prompt"] for line in lines[:: args.every]]

    modes = ["program", "generate", "stream", "async"]
    runs: dict[str, list[Run]] = {mode: [] for mode in modes}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for turn in range(args.rounds):
            for mode in modes[turn % 4 :] + modes[: turn % 4]:
                python = mode != "program"
                runs[mode].append(
                    fresh.submit(run_python, args, prompts, mode).result() if python else run_program(args, prompts)
                )
    for mode in modes:
        if any(texts != runs["program"][0][1] for _, texts in runs[mode]):
            sys.exit(f"{mode}: the texts differ from the program's")
        ratios = [theirs / ours for (ours, _), (theirs, _) in zip(runs[mode], runs["program"], strict=True)]
        print(
            f"{mode:8}  {statistics.median(seconds for seconds, _ in runs[mode]):7.2f} s  "
            f"{statistics.median(ratios):.3f} of the program's speed ({min(ratios):.3f} to {max(ratios):.3f})"
        )


if __name__ == "__main__":
    main()
