"""Measures the throughput of one and of two single-thread replicas on a local Ray cluster of two nodes.

`brinco serve -t 1` is measured too, to show what Ray costs. Each request has a cache_salt of its own, so nothing
is cached or guessed from an earlier copy of its prompt. All measurements must give the same texts.
"""

import argparse
import json
import sys
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import engines
import load_probe
import local_ray
from results import BenchmarkError

SHORT_PROMPT = 300  # characters


@dataclass(frozen=True)
class Throughput:
    tokens: int
    seconds: float
    texts: list[str]


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--prompts", type=Path, default=Path(__file__).with_name("prompts.jsonl"), help="only short ones are used")
    add("--brinco", type=Path, default=Path(__file__).parents[1] / "build" / "brinco")
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    add("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--quant", default="q8_0")
    add("--clients", type=int, default=16)
    add("--requests", type=int, default=32)
    add("--max-tokens", type=int, default=64)
    return parser.parse_args(words)


def read_prompts(options: argparse.Namespace) -> list[str]:
    lines = options.prompts.read_text(encoding="utf-8-sig").splitlines()
    texts = [json.loads(line)["prompt"] for line in lines if line.strip()]
    short = [text for text in texts if len(text) < SHORT_PROMPT]
    if not short:
        raise BenchmarkError(f"{options.prompts}: it has no prompt under {SHORT_PROMPT} characters")
    return [short[number % len(short)] for number in range(options.requests)]


def ask(server: engines.Server, prompt: str, max_tokens: int) -> tuple[int, str]:
    body = load_probe.chat(prompt, max_tokens) | {"stream": True, "cache_salt": uuid.uuid4().hex}
    status, answer = server.request("/v1/chat/completions", body)
    events = [json.loads(line[5:]) for line in answer.splitlines() if line.startswith(b"data: {")]
    if not events or "timings" not in events[-1]:
        raise BenchmarkError(f"{server.name}: HTTP {status}: {engines.last_lines(answer.decode(errors='replace'))}")
    text = "".join(event["choices"][0]["delta"].get("content", "") for event in events)
    return events[-1]["timings"]["predicted_n"], text


def measure(server: engines.Server, prompts: Sequence[str], options: argparse.Namespace) -> Throughput:
    with ThreadPoolExecutor(options.clients) as clients:
        list(clients.map(lambda number: ask(server, str(number), 2), range(options.clients)))  # warm-up
        start = time.monotonic()
        replies = list(clients.map(lambda prompt: ask(server, prompt, options.max_tokens), prompts))
        seconds = time.monotonic() - start
    return Throughput(sum(tokens for tokens, _ in replies), seconds, [text for _, text in replies])


def measure_replicas(count: int, prompts: Sequence[str], options: argparse.Namespace) -> Throughput:
    config = local_ray.documented_config()
    config["applications"][0] |= {
        "args": {"model": options.model, "draft": options.draft, "quant": options.quant, "threads": 1},
        "deployments": [{"name": "Replica", "num_replicas": count}],
    }
    with local_ray.start() as cluster:
        cluster.deploy(config)
        cluster.wait_until(lambda: cluster.request("/metrics")[1].count(b"\nbrinco:model_info") == count)
        return measure(cluster, prompts, options)


def main(words: Sequence[str] | None = None) -> None:
    options = parse_arguments(words)
    prompts = read_prompts(options)
    command = [str(options.brinco), "serve", "-m", options.model, "-d", options.draft, "--quant", options.quant]
    with engines.launch("brinco serve", [*command, "-t", "1"]) as server:
        rows = {"`brinco serve -t 1`": measure(server, prompts, options)}
    one = rows["One replica"] = measure_replicas(1, prompts, options)
    rows["Two replicas"] = measure_replicas(2, prompts, options)
    print("| | Tokens | Seconds | Tokens a second | Over one replica |\n|---|--:|--:|--:|--:|")
    for name, row in rows.items():
        if row.texts != one.texts:
            raise BenchmarkError(f"{name}: its texts differ from one replica's")
        rate, gain = row.tokens / row.seconds, one.seconds / row.seconds
        print(f"| {name} | {row.tokens} | {row.seconds:.1f} | {rate:.0f} | {gain:.2f} |")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"ray_replicas.py: {error}")
