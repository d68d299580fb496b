#!/usr/bin/env python3
"""Times Brinco and its peers on the same checkpoints, token ids and threads, decoding greedily.

run     Measures each engine that is named, plain and speculative. They take turns at each prompt, one working at a
        time. Peers restart for each round, because their drafters remember replies.
search  Tries each peer's settings, one server at a time. Give its output to run as --best-of.

Results are added to --output, where they replace only those of the same setting and workload.
ik_llama.cpp counts its draft model's prefill as decoding time, so compare whole requests too.
Make the GGUF files with llama.cpp's convert_hf_to_gguf.py and llama-quantize --pure; the draft's is Q8_0.
"""

import argparse
import itertools
import math
import os
import platform
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import chart
import engines
import results
import settings
from results import BenchmarkError, Run, Setting, Workload
from settings import BRINCO, IK, LLAMA, TRANSFORMERS

WARM_UP_TOKENS = 8
DRAFT_CONTEXT_TOKENS = 64  # context for guesses past the end of a reply
CONTEXT_MULTIPLE = 256  # llama.cpp pads its KV cache to this


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("mode", choices=("run", "search"))
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the JSON file to add to")
    add("--brinco", type=existing, required=True, metavar="PROGRAM", help="also makes the token ids for the peers")
    add("--skip-brinco", action="store_true", help="time the peers only")
    add("--llama-cpp", type=existing, metavar="DIR", help="the folder of llama.cpp's llama-server")
    add("--ik-llama-cpp", type=existing, metavar="DIR", help="the folder of ik_llama.cpp's llama-server")
    add("--transformers", action="store_true", help="time transformers in float32, plain and assisted")
    add("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="default: %(default)s")
    add("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    add("--gguf", type=existing, metavar="FILE", help="the model in --format, for the peers")
    add("--draft-gguf", type=existing, metavar="FILE", help="the draft model, for the peers")
    add("--format", choices=("q8_0", "q4_0", "f32"), default="q8_0", help="default: %(default)s")
    shipped = Path(__file__).with_name("prompts.jsonl")
    add("--prompts", type=existing, default=shipped, metavar="FILE", help="default: those of brinco bench")
    add("--every", type=positive, default=1, metavar="N", help="take every Nth prompt, from the first")
    add("--max-tokens", type=positive, default=128, metavar="N", help="default: %(default)s")
    add("--transformers-every", type=positive, metavar="N", help="default: --every")
    add("--transformers-max-tokens", type=positive, metavar="N", help="default: --max-tokens")
    add("--read-tokens", type=int, default=512, metavar="N", help="prompt tokens for timing prefill (512); 0 skips it")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), metavar="N", help="default: %(default)s")
    add("--rounds", type=positive, default=1, metavar="N", help="default: %(default)s")
    add("--best-of", type=existing, metavar="FILE", help="take each peer's fastest two settings, plain and not, here")
    add(
        "--setting",
        action="append",
        default=[],
        metavar="ENGINE:NAME=FLAGS",
        help="repeatable; stands in for that engine's speculative or plain setting, or for its whole search. "
        "{draft} is the draft model: 'ik_llama.cpp:draft 2=-rtr -md {draft} --spec-type draft:n_max=2,p_min=0'",
    )
    options = parser.parse_args(words)
    peers = options.llama_cpp or options.ik_llama_cpp
    if peers and not (options.gguf and options.draft_gguf):
        parser.error("--llama-cpp and --ik-llama-cpp need --gguf and --draft-gguf")
    if not peers and (options.mode == "search" or (options.skip_brinco and not options.transformers)):
        parser.error("no engine to time: give --llama-cpp or --ik-llama-cpp")
    if not options.output.parent.is_dir():
        parser.error(f"--output: {options.output.parent} is not a folder")
    return options


def cpu_name() -> str:
    found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else platform.machine()


def make_workload(options: argparse.Namespace, form: str, prompts: list[list[int]]) -> Workload:
    return Workload(
        model=options.model,
        draft=options.draft,
        format=form,
        prompts=options.prompts.name,
        prompt_count=len(prompts),
        prompt_digest=engines.digest(prompts),
        max_tokens=options.max_tokens,
        threads=options.threads,
        cpu=cpu_name(),
    )


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        folders = {LLAMA: options.llama_cpp, IK: options.ik_llama_cpp}
        self.servers: dict[str, Path] = {name: folder / "llama-server" for name, folder in folders.items() if folder}
        self.engines = [] if options.skip_brinco or options.mode == "search" else [BRINCO]
        self.engines += self.servers
        if options.transformers and options.mode == "run":
            self.engines.append(TRANSFORMERS)
        self.given = [settings.parse(text) for text in options.setting]
        for setting in self.given:
            if setting.engine not in self.engines:
                raise BenchmarkError(f"--setting: {setting.engine} is not among the engines being timed")
        self.all_prompts = engines.tokenize(options.brinco, options.model, options.prompts)
        text = itertools.cycle(itertools.chain.from_iterable(self.all_prompts))
        self.long_prompt = list(itertools.islice(text, max(options.read_tokens, 0)))

    def prompts(self, engine: str) -> list[list[int]]:
        every = self.options.transformers_every if engine == TRANSFORMERS else None
        return self.all_prompts[:: every or self.options.every]

    def new_run(self, setting: Setting) -> Run:
        options = self.options
        workload = make_workload(options, options.format, self.prompts(setting.engine))
        if setting.engine != TRANSFORMERS:
            return Run(setting, workload, engines.program_version(self.servers.get(setting.engine, options.brinco)))
        workload = replace(workload, format="f32", max_tokens=options.transformers_max_tokens or options.max_tokens)
        return Run(setting, workload, engines.import_peer("transformers").__version__)

    def chosen(self, engine: str) -> list[Setting]:
        """The plain settings, then the speculative ones: from --setting, else --best-of, else the defaults."""
        chosen = []
        for default in settings.defaults(engine):
            given = [s for s in self.given if (s.engine, s.speculative) == (engine, default.speculative)]
            if not given and self.options.best_of and engine in self.servers:
                wanted = (self.options.model, self.options.format)
                runs = [
                    r for r in results.load(self.options.best_of) if (r.workload.model, r.workload.format) == wanted
                ]
                best = results.fastest(runs, engine, speculative=default.speculative)
                if not best:
                    raise BenchmarkError(f"{self.options.best_of}: no full search of {engine} on {' at '.join(wanted)}")
                given = [best.setting]
            chosen += given or [default]
        return chosen

    def start(self, run: Run, stack: ExitStack) -> engines.Engine:
        options, setting = self.options, run.setting
        if setting.engine == BRINCO:
            return engines.Brinco(options.brinco, setting, run.workload)
        if setting.engine == TRANSFORMERS:
            return engines.Transformers(setting, run.workload)
        longest = max(map(len, [*self.prompts(setting.engine), self.long_prompt]))
        needed = longest + options.max_tokens + DRAFT_CONTEXT_TOKENS
        context = math.ceil(needed / CONTEXT_MULTIPLE) * CONTEXT_MULTIPLE
        program = self.servers[setting.engine]
        return stack.enter_context(
            engines.serve(program, setting, options.gguf, options.draft_gguf, options.threads, context)
        )

    def measure_round(self, runs: Sequence[Run]) -> None:
        with ExitStack() as stack:
            turns = [(run, self.start(run, stack)) for run in runs]
            for run, engine in turns:
                # Loads the weights and fills Brinco's cost cache. It is too short to affect the drafters' statistics.
                engine.generate(self.all_prompts[0][:WARM_UP_TOKENS], WARM_UP_TOKENS)
                run.rounds.append([])
            for index in range(max(run.workload.prompt_count for run in runs)):
                for run, engine in turns:
                    if index < run.workload.prompt_count:
                        reply = engine.generate(self.prompts(run.setting.engine)[index], run.workload.max_tokens)
                        run.rounds[-1].append(reply)
                        progress(run, f"prompt {index + 1}: {reply.tokens} tokens in {reply.decode_seconds:.2f} s")
                turns = turns[1:] + turns[:1]  # so that no engine always goes first
            # The prefill is timed last, because its prompt contains the others, which drafters would remember.
            for run, engine in turns:
                if self.long_prompt and not run.setting.speculative:
                    seconds = engine.generate(self.long_prompt, 1).first_token_seconds
                    run.read_tokens_per_second.append(len(self.long_prompt) / seconds)
                    progress(run, f"read {len(self.long_prompt)} tokens in {seconds:.2f} s")

    def measure(self, chosen: Sequence[Setting]) -> list[Run]:
        runs = [self.new_run(setting) for setting in chosen]
        for _ in range(self.options.rounds):
            self.measure_round(runs)
            for run in runs:
                progress(run, f"{results.decode_ms(*run.rounds):.1f} ms a token")
            results.add(self.options.output, runs)
        return runs

    def run(self) -> None:
        self.measure([setting for engine in self.engines for setting in self.chosen(engine)])

    def search(self) -> None:
        for engine in self.engines:
            given = [setting for setting in self.given if setting.engine == engine]
            for setting in given:
                self.measure([setting])
            if not given:
                settings.search(engine, lambda setting: results.decode_ms(*self.measure([setting])[0].rounds))


def progress(run: Run, text: str) -> None:
    print(f"{run.setting.engine} ({run.setting.name}), round {len(run.rounds)}, {text}", file=sys.stderr)


def main(words: Sequence[str] | None = None) -> None:
    options = parse_arguments(words)
    try:
        if options.output.exists():
            results.load(options.output)  # a damaged file should fail before the measuring, not after
        comparison = Comparison(options)
        if options.mode == "search":
            comparison.search()
        else:
            comparison.run()
        print(chart.table(results.load(options.output)), end="")
    except (BenchmarkError, OSError) as error:
        sys.exit(f"compare.py: {error}")


if __name__ == "__main__":
    main()
