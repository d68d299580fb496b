"""Measures `brinco serve` and llama-server under load, with guidellm as the client, and prints the tables.

Each measurement has a new server and sends no prompt twice, so nothing is guessed from an earlier copy of a reply.
Results are added to the output file as they come; with --clients and no numbers, it is only printed.
"""

import argparse
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import engines
import load_probe
from load_probe import percentile
from results import BenchmarkError

LLAMA, PLAIN, DRAFT = ENGINES = ("llama-server", "plain", "draft")
SHORT_PROMPT = 200
LONG_PROMPT = 2000

# One worker that polls seldom, so that the client takes little from the server's cores.
GUIDELLM_SETTINGS = {
    "GUIDELLM__MAX_WORKER_PROCESSES": "1",
    "GUIDELLM__DEFAULT_ASYNC_LOOP_SLEEP": "0.01",
}


@dataclass(frozen=True)
class Load:
    """One run of guidellm."""

    engine: str
    clients: int
    tokens: int
    seconds: float  # from the first request's start to the last one's end
    first_token_ms: list[float]
    inter_token_ms: list[float]  # each request's mean


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="JSON Lines, one measurement a line")
    add("--prompts", type=Path, default=Path(__file__).with_name("prompts.jsonl"), help="only short ones are used")
    add("--brinco", type=Path, default=Path(__file__).parents[1] / "build" / "brinco")
    add("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    add("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--quant", default="q8_0")
    add("--llama-server", type=Path, help="a native build; without it only Brinco is measured")
    add("--gguf", type=Path, help="the same model in the same format, for llama-server")
    add("--llama-flags", default="", help="more flags for llama-server")
    add("--guidellm", default="guidellm", help="the program, version 0.8")
    add("--clients", type=int, nargs="*", default=[1, 2, 4, 8, 16])
    add("--each", type=int, default=8, help="requests for each client, while unused prompts remain")
    add("--max-tokens", type=int, default=128)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=1)
    add("--arrival", action="store_true", help="also time four streams while a 2,000-token prompt arrives")
    options = parser.parse_args(words)
    if bool(options.llama_server) != bool(options.gguf):
        parser.error("--llama-server and --gguf go together")
    return options


def spread(items: Sequence[str], count: int) -> list[str]:
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def read_report(report: dict[str, Any], engine: str, clients: int, expected: int) -> Load:
    done = report["benchmarks"][0]["requests"]["successful"]
    if len(done) != expected:
        raise BenchmarkError(f"{engine} with {clients} clients: only {len(done)} of {expected} requests succeeded")
    return Load(
        engine,
        clients,
        sum(request["output_tokens"] for request in done),
        max(request["request_end_time"] for request in done) - min(request["request_start_time"] for request in done),
        [request["time_to_first_token_ms"] for request in done],
        [request["inter_token_latency_ms"] for request in done if request["inter_token_latency_ms"] is not None],
    )


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        lines = options.prompts.read_text(encoding="utf-8-sig").splitlines()
        texts = [json.loads(line)["prompt"] for line in lines if line.strip()]
        tokens = engines.tokenize(options.brinco, options.model, options.prompts)
        self.short = [text for text, ids in zip(texts, tokens, strict=True) if len(ids) < SHORT_PROMPT]
        self.long = [token for ids in sorted(tokens, key=len, reverse=True) for token in ids][:LONG_PROMPT]
        if options.arrival and len(self.long) < LONG_PROMPT:
            raise BenchmarkError(f"{options.prompts}: --arrival needs {LONG_PROMPT} tokens of prompts in all")
        self.engines = [engine for engine in ENGINES if engine != LLAMA or options.llama_server]

    def command(self, engine: str, clients: int, context: int) -> list[str]:
        options = self.options
        if engine == LLAMA:
            command = engines.llama_server(options.llama_server, options.gguf, options.threads, context, clients)
            return command + shlex.split(options.llama_flags)
        command = [str(options.brinco), "serve", "-m", options.model, "--quant", options.quant]
        return [
            *command,
            "-t",
            str(options.threads),
            *(["-d", options.draft] if engine == DRAFT else ["--spec", "off"]),
        ]

    def load(self, engine: str, clients: int) -> Load:
        options = self.options
        prompts = spread(self.short, options.each * clients)
        command = self.command(engine, clients, SHORT_PROMPT + options.max_tokens)
        with engines.launch(engine, command) as server, tempfile.TemporaryDirectory() as folder:
            load_probe.warm_up(server)
            data, report = Path(folder, "prompts.json"), Path(folder, "report.json")
            data.write_text(json.dumps([{"prompt": prompt} for prompt in prompts]))
            backend = {
                "kind": "openai_http",
                "target": f"http://{engines.LOOPBACK}:{server.port}",
                "max_tokens": options.max_tokens,
                "extras": {"body": {"temperature": 0}},
            }
            settings = {
                "--backend": backend,
                "--profile": {"kind": "concurrent", "streams": clients},
                "--constraint": {"kind": "max_requests", "count": len(prompts)},
                "--tokenizer": {"kind": "huggingface_auto", "model": options.model},
                "--data": {"kind": "json_file", "path": str(data)},
                "--output": {"kind": "json", "path": str(report)},
            }
            words = [word for flag, value in settings.items() for word in (flag, json.dumps(value))]
            engines.call([options.guidellm, "run", "--disable-console", *words])
            return read_report(json.loads(report.read_text()), engine, clients, len(prompts))

    def arrival(self, engine: str) -> load_probe.Arrival:
        with engines.launch(engine, self.command(engine, load_probe.STREAMS + 2, LONG_PROMPT + 48)) as server:
            load_probe.warm_up(server)
            return load_probe.measure(server, spread(self.short, load_probe.STREAMS + 1), self.long)

    def record(self, result: Load | load_probe.Arrival) -> None:
        with self.options.output.open("a") as output:
            print(json.dumps(asdict(result)), file=output)

    def run(self) -> None:
        for _ in range(self.options.rounds):
            for clients in self.options.clients:
                for engine in self.engines:
                    load = self.load(engine, clients)
                    self.record(load)
                    print(f"{engine}, {clients} clients: {throughput([load]):.1f} tokens a second", file=sys.stderr)
            for engine in self.engines if self.options.arrival else []:
                self.record(self.arrival(engine))
            self.engines.reverse()  # so that a drift in the machine's speed favours no engine


def throughput(loads: Sequence[Load]) -> float:
    return sum(load.tokens for load in loads) / sum(load.seconds for load in loads)


def load_table(loads: Sequence[Load]) -> list[str]:
    rows = [
        "| Clients | Server | Runs | Tokens a second | Over llama-server | Over plain | p95 first token, ms "
        "| p95 between tokens, ms |",
        "|--:|---|--:|--:|--:|--:|--:|--:|",
    ]
    for clients in sorted({load.clients for load in loads}):
        runs = {name: [load for load in loads if (load.clients, load.engine) == (clients, name)] for name in ENGINES}
        speeds = {name: throughput(own) for name, own in runs.items() if own}
        for name, speed in speeds.items():
            bases = ENGINES[: ENGINES.index(name)]
            ratios = [f"{speed / speeds[base]:.2f}x" if base in bases and runs[base] else "" for base in (LLAMA, PLAIN)]
            first = percentile([ms for load in runs[name] for ms in load.first_token_ms], 95)
            between = percentile([ms for load in runs[name] for ms in load.inter_token_ms], 95)
            cells = [clients, name, len(runs[name]), f"{speed:.1f}", *ratios, f"{first:.0f}", f"{between:.0f}"]
            rows.append("| " + " | ".join(map(str, cells)) + " |")
    return rows


def tables(path: Path) -> str:
    records = [json.loads(line) for line in path.read_text().splitlines()]
    loads = [Load(**record) for record in records if "clients" in record]
    arrivals = [load_probe.Arrival(**record) for record in records if "clients" not in record]
    return "\n".join([*load_table(loads), *(["", *load_probe.table(arrivals)] if arrivals else [])])


def main(words: Sequence[str] | None = None) -> None:
    options = parse_arguments(words)
    os.environ.update(GUIDELLM_SETTINGS)
    try:
        Benchmark(options).run()
        print(tables(options.output))
    except (BenchmarkError, OSError) as error:
        sys.exit(f"load.py: {error}")


if __name__ == "__main__":
    main()
