#!/usr/bin/env python3
"""Times a T5 on Brinco, transformers and CTranslate2, with the same token ids and threads, decoding greedily.

Float32 is compared with transformers, plain and assisted, and q8_0 with CTranslate2's int8. The engines take turns at
each prompt. Results are added to --output, as with compare.py.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import chart
import engines
import results
import settings
from compare import WARM_UP_TOKENS, existing, make_workload, positive, progress
from results import BenchmarkError, Reply, Run, Setting, Workload
from settings import BRINCO, TRANSFORMERS

CTRANSLATE2 = "CTranslate2"
PEERS = {"f32": TRANSFORMERS, "q8_0": CTRANSLATE2}


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the JSON file to add to")
    add("--brinco", type=existing, required=True, metavar="PROGRAM", help="also makes the token ids for the peers")
    add("--prompts", type=existing, required=True, metavar="FILE", help="as for brinco generate")
    add("--categories", nargs="+", metavar="NAME", help="take only these prompts, and sum each category up")
    add("--model", default="google/flan-t5-base", help="default: %(default)s")
    add("--draft", default="google/flan-t5-small", help="default: %(default)s")
    add("--formats", nargs="+", choices=list(PEERS), default=list(PEERS), help="default: both")
    add("--max-tokens", type=positive, default=128, metavar="N", help="default: %(default)s")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), metavar="N", help="default: %(default)s")
    add("--rounds", type=positive, default=1, metavar="N", help="default: %(default)s")
    options = parser.parse_args(words)
    if not options.output.parent.is_dir():
        parser.error(f"--output: {options.output.parent} is not a folder")
    return options


class CTranslate2:
    """Converts the model to int8 in `folder`. It has no draft model."""

    def __init__(self, workload: Workload, folder: str) -> None:
        library = engines.import_peer("ctranslate2")
        library.converters.TransformersConverter(workload.model).convert(folder, quantization="int8", force=True)
        self.translator = library.Translator(folder, compute_type="int8", intra_threads=workload.threads)
        self.pieces = json.loads(Path(folder, "shared_vocabulary.json").read_text(encoding="utf-8"))

    def generate(self, prompt: list[int], max_tokens: int) -> Reply:
        tokens: list[int] = []
        marks = [time.perf_counter()]

        def mark(step: Any) -> bool:
            tokens.append(step.token_id)
            marks.append(time.perf_counter())
            return False

        self.translator.translate_batch(
            [[self.pieces[token] for token in prompt]],
            beam_size=1,
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=max_tokens,
            callback=mark,
        )
        return Reply(len(tokens), len(tokens) - 1, marks[1] - marks[0], marks[-1] - marks[1], engines.digest(tokens))


def read_prompts(options: argparse.Namespace) -> list[tuple[str, list[int]]]:
    """Each prompt's category and ids."""
    command = [options.brinco, "tokenize", "--json", "--model", options.model, "--prompts", options.prompts]
    lines = map(json.loads, engines.call(command).stdout.splitlines())
    prompts = [(line.get("category", ""), line["tokens"]) for line in lines]
    for category in options.categories or []:
        if all(category != name for name, _ in prompts):
            raise BenchmarkError(f"--categories: {options.prompts} has no prompt of {category}")
    return [prompt for prompt in prompts if not options.categories or prompt[0] in options.categories]


def start(options: argparse.Namespace, workload: Workload, folder: str) -> list[tuple[Run, engines.Engine]]:
    version = engines.program_version(options.brinco)
    turns: list[tuple[Run, engines.Engine]] = [
        (Run(setting, workload, version), engines.Brinco(options.brinco, setting, workload))
        for setting in settings.defaults(BRINCO)
    ]
    version = engines.import_peer(PEERS[workload.format].lower()).__version__
    if PEERS[workload.format] == CTRANSLATE2:
        return [
            *turns,
            (Run(Setting(CTRANSLATE2, "int8", "", False), workload, version), CTranslate2(workload, folder)),
        ]
    return turns + [
        (Run(setting, workload, version), engines.Transformers(setting, workload, "AutoModelForSeq2SeqLM"))
        for setting in settings.defaults(TRANSFORMERS)
    ]


def verdict(runs: Sequence[Run], title: str, indices: Sequence[int]) -> str:
    """Brinco's default against the peer's best mode. Whole requests are summed, so their lengths are shown too."""

    def totals(run: Run) -> tuple[float, float, int]:
        replies = [one[index] for one in run.rounds for index in indices]
        seconds = sum(reply.first_token_seconds + reply.decode_seconds for reply in replies)
        return results.decode_ms(replies), seconds, sum(reply.tokens for reply in replies)

    decode, seconds, tokens = next(totals(r) for r in runs if r.setting.engine == BRINCO and r.setting.speculative)
    peers = [totals(run) for run in runs if run.setting.engine != BRINCO]
    _, peer_seconds, peer_tokens = min(peers, key=lambda peer: peer[1])
    form = runs[0].workload.format
    return (
        f"{form}, {title}: over {PEERS[form]}, {min(peer[0] for peer in peers) / decode:.2f}x in decoding and "
        f"{peer_seconds / seconds:.2f}x in whole requests ({tokens} tokens against {peer_tokens})"
    )


def compare(options: argparse.Namespace, folder: str) -> None:
    prompts = read_prompts(options)
    ids = [tokens for _, tokens in prompts]
    turns = [turn for form in options.formats for turn in start(options, make_workload(options, form, ids), folder)]
    runs = [run for run, _ in turns]
    for _, engine in turns:
        engine.generate(ids[0][:WARM_UP_TOKENS], WARM_UP_TOKENS)
    for _ in range(options.rounds):
        for run in runs:
            run.rounds.append([])
        for number, prompt in enumerate(ids, 1):
            for run, engine in turns:
                reply = engine.generate(prompt, options.max_tokens)
                run.rounds[-1].append(reply)
                seconds = f"{reply.first_token_seconds:.2f} + {reply.decode_seconds:.2f} s"
                progress(run, f"{run.workload.format}, prompt {number}: {reply.tokens} tokens in {seconds}")
            turns = turns[1:] + turns[:1]  # so that no engine always goes first
        results.add(options.output, runs)

    print(chart.table(runs))
    groups = {name: [i for i, prompt in enumerate(prompts) if prompt[0] == name] for name in options.categories or []}
    for form in options.formats:
        for title, indices in (groups | {"all": list(range(len(ids)))}).items():
            print(verdict([run for run in runs if run.workload.format == form], title, indices))


def main(words: Sequence[str] | None = None) -> None:
    options = parse_arguments(words)
    try:
        if options.output.exists():
            results.load(options.output)  # a damaged file should fail before the measuring, not after
        with tempfile.TemporaryDirectory() as folder:
            compare(options, folder)
    except (BenchmarkError, OSError) as error:
        sys.exit(f"t5.py: {error}")


if __name__ == "__main__":
    main()
