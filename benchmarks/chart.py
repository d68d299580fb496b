#!/usr/bin/env python3
"""Prints the results of compare.py as Markdown tables, and draws them as an SVG bar chart."""

import argparse
import sys
from collections.abc import Sequence
from html import escape
from pathlib import Path

import results
from results import BenchmarkError, Run, Summary, Workload
from settings import BRINCO

WIDTH = 780
MARGIN = 20
BARS_LEFT = 320
BARS_WIDTH = 285
ROW = 24
LABEL_CHARACTERS = 44
# The chart brings its own background, because an image cannot know the colour of the page around it.
BACKGROUND, BORDER, TEXT, MUTED_TEXT = "#ffffff", "#d0d7de", "#1f2328", "#59636e"
# By whether the engine is Brinco, and whether it speculates.
COLOURS = {(True, True): "#0b6bcb", (True, False): "#9cc4ee", (False, True): "#6e7781", (False, False): "#c4cad1"}


def by_workload(runs: Sequence[Run]) -> dict[Workload, list[Summary]]:
    groups: dict[Workload, list[Summary]] = {}
    for run in runs:
        groups.setdefault(run.workload, []).append(results.summarise(run, runs))
    return groups


def heading(workload: Workload) -> tuple[str, str]:
    model, draft = (Path(name).name for name in (workload.model, workload.draft))
    return (
        f"{model} at {workload.format.upper()}, with {draft} as draft",
        f"{workload.prompt_count} of the prompts in {workload.prompts}, at most {workload.max_tokens} new tokens, "
        f"{workload.threads} {'thread' if workload.threads == 1 else 'threads'} of {workload.cpu}",
    )


def label(run: Run) -> str:
    return f"{'Brinco' if run.setting.engine == BRINCO else run.setting.engine}, {run.setting.name}"


def table(runs: Sequence[Run]) -> str:
    def optional(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    def line(*cells: str) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"

    columns = ("Engine", "ms a decoded token", "Over plain", "Tokens", "Whole requests, s", "Over plain, by the token")
    columns_after = ("Replies changed", "Prompt tokens a second", "Flags")
    tables = []
    for workload, summaries in by_workload(runs).items():
        text = "{}: {}.\n\n".format(*heading(workload))
        text += line(*columns, *columns_after) + "|---" + "|--:" * 7 + "|---|\n"
        for summary in summaries:
            setting = summary.run.setting
            spread = " ({:.1f} to {:.1f})".format(*summary.decode_ms_range) if len(summary.run.rounds) > 1 else ""
            text += line(
                label(summary.run),
                f"{summary.decode_ms:.1f}{spread}",
                optional(summary.decode_speedup, "{:.2f}x"),
                f"{summary.tokens:.0f}",
                f"{summary.request_seconds:.1f}",
                optional(summary.request_speedup, "{:.2f}x"),
                optional(summary.changed, f"{{}} of {workload.prompt_count}"),
                optional(summary.read_tokens_per_second, "{:.0f}"),
                f"`{setting.flags}`" if setting.flags else "",
            )
        tables.append(text)
    return "\n".join(tables)


def text_element(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bar(summary: Summary, top: float, scale: float) -> list[str]:
    run, speed = summary.run, 1000 / summary.decode_ms
    ours = run.setting.engine == BRINCO
    weight = 'font-weight="600"' if ours else ""
    name = label(run)
    if len(name) > LABEL_CHARACTERS:
        name = name[: LABEL_CHARACTERS - 1] + "…"
    parts = [
        text_element(BARS_LEFT - 10, top + 13, name, f'text-anchor="end" {weight}'),
        f'<rect x="{BARS_LEFT}" y="{top}" width="{speed * scale:.1f}" height="17" rx="2" '
        f'fill="{COLOURS[ours, run.setting.speculative]}"/>',
        text_element(BARS_LEFT + speed * scale + 6, top + 13, f"{speed:.1f}", weight),
    ]
    if run.setting.speculative and summary.changed is not None:
        note = f"{summary.changed} of {run.workload.prompt_count} changed"
        parts.append(
            text_element(WIDTH - MARGIN, top + 13, note, f'text-anchor="end" font-size="12" fill="{MUTED_TEXT}"')
        )
    return parts


def svg(runs: Sequence[Run]) -> str:
    """One panel a workload, fastest first. All bars start at zero and share a scale."""
    groups = by_workload(runs)
    scale = BARS_WIDTH / max(1000 / summary.decode_ms for group in groups.values() for summary in group)
    title = "Decoded tokens a second"
    legend = "Longer is faster. Dark bars speculate; beside them, the replies that differ from the engine's plain ones."
    faint = f'font-size="12" fill="{MUTED_TEXT}"'
    parts = [
        text_element(MARGIN, 34, title, 'font-size="18" font-weight="600"'),
        text_element(MARGIN, 54, legend, faint),
    ]
    y = 62
    for workload, summaries in groups.items():
        name, details = heading(workload)
        parts += [text_element(MARGIN, y + 26, name, 'font-weight="600"'), text_element(MARGIN, y + 43, details, faint)]
        y += 56
        for summary in sorted(summaries, key=lambda summary: summary.decode_ms):
            parts += bar(summary, y, scale)
            y += ROW
    height = y + MARGIN // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
            f'role="img" font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="13" fill="{TEXT}">',
            f"<title>{title}</title>",
            f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8" '
            f'fill="{BACKGROUND}" stroke="{BORDER}"/>',
            *parts,
            "</svg>\n",
        ]
    )


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file of compare.py")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="where to write the chart")
    options = parser.parse_args(words)
    try:
        runs = results.load(options.results)
        if not runs:
            raise BenchmarkError(f"{options.results}: holds no runs")
        if options.svg:
            options.svg.write_text(svg(runs), encoding="utf-8")
        print(table(runs), end="")
    except (BenchmarkError, OSError) as error:
        sys.exit(f"chart.py: {error}")


if __name__ == "__main__":
    main()
