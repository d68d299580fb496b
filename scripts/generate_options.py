#!/usr/bin/env python3
"""Rewrites the Python signatures and the manual's tables that come from src/options/table.cpp.

    cmake --build build --target option_table && scripts/generate_options.py build

With --check it changes nothing, and fails if a file is out of date.
"""

import argparse
import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
COMMAND = "cmake --build build --target option_table && scripts/generate_options.py build"

Row = dict[str, Any]  # as src/options/print_table.cpp prints it

PYTHON_TYPES = {
    "bool": "bool",
    "int": "int",
    "float": "float",
    "seed": "int",
    "text": "str",
    "schema": "Mapping[str, Any] | str | type",
    "texts": "str | Sequence[str]",
    "tokens": "Sequence[int]",
    "biases": "Mapping[int, float]",
    "accept": 'Literal["coupled", "rejection"]',
    "tool_choice": 'Literal["auto", "none", "required"] | Mapping[str, Any]',
}
PLAN_GROUPS = ("length", "sampling")

# A block lies between two comment lines, and the first gives its name.
BLOCK = re.compile(
    r"^( *(?:<!--|#) generated: (?P<name>[\w ]+?)(?: -->)?\n).*?^( *(?:<!--|#) end of generated(?: -->)?)$",
    re.MULTILINE | re.DOTALL,
)


def read_table(build: Path) -> list[Row]:
    rows: list[Row] = json.loads(subprocess.run([build / "option_table"], check=True, capture_output=True).stdout)
    return rows


def meaning(row: Row) -> str:
    """The help, then the range of a number, then the default."""
    sentences = [row["help"] + "."]
    if row["type"] in ("int", "float") and row["most"] < 1e6:
        sentences.append(re.sub(r"^a (whole )?number ", "", row["expected"]).capitalize() + ".")
    if row["fallback"]:
        sentences.append(f"Default: {row['fallback']}.")
    return " ".join(sentences)


def markdown_table(headings: tuple[str, str], lines: list[tuple[str, str]]) -> str:
    cells = [headings, *lines]
    rows = [" | ".join(cell.replace("|", r"\|") for cell in pair) for pair in cells]
    return "\n".join(["", f"| {rows[0]} |", "|---|---|", *(f"| {row} |" for row in rows[1:]), "", ""])


def flag_table(rows: list[Row], groups: list[str]) -> str:
    lines = []
    for row in rows:
        if row["group"] in groups and (flag := row["flag"]):
            names = filter(None, [flag["short"], f"{flag['long']} {flag['placeholder']}".strip()])
            form = {"repeated": " Repeatable.", "comma_list": " Comma-separated."}.get(flag["form"], "")
            lines.append((", ".join(f"`{name}`" for name in names), meaning(row) + form))
    return markdown_table(("Flag", "Meaning"), lines)


def field_table(rows: list[Row], chat_only: bool) -> str:
    lines = []
    for row in rows:
        if (field := row["server"]) and field["chat_only"] == chat_only:
            unit = "bytes" if row["type"] == "text" else "items"
            limit = f"At most {field['max_size']:,} {unit}." if field["max_size"] else ""
            text = " ".join(filter(None, [meaning(row), field["note"], limit]))
            lines.append((", ".join(f"`{name}`" for name in field["names"]), text))
    return markdown_table(("Field", "Meaning"), lines)


def keyword_table(rows: list[Row]) -> str:
    groups: dict[str, list[str]] = {}
    for row in rows:
        title = "JSON" if row["group"] == "json" else row["group"].capitalize()
        groups.setdefault(title, []).append(f"`{row['name']}`")
    return markdown_table(("Group", "Keywords"), [(title, ", ".join(names)) for title, names in groups.items()])


def python_module(rows: list[Row]) -> str:
    wrapper = textwrap.TextWrapper(width=120, initial_indent=" " * 4, subsequent_indent=" " * 8)
    lines = [
        '"""Generated from src/options/table.cpp by scripts/generate_options.py. Do not edit."""',
        "",
        "from collections.abc import Mapping, Sequence",
        "from typing import Any, Literal, TypedDict",
        "",
        "",
        "class Options(TypedDict, total=False):",
        '    """The keyword arguments of a request. None stands for the default.',
        "",
        *(wrapper.fill(f"{row['name']}: {meaning(row)}") for row in rows),
        "    tools: The tools that the model may call, in OpenAI's shape.",
        "    chat_template_kwargs: Variables for the chat template.",
        '    """',
        "",
        *(f"    {row['name']}: {PYTHON_TYPES[row['type']]} | None" for row in rows),
        "    tools: Sequence[Mapping[str, Any]] | None",
        "    chat_template_kwargs: Mapping[str, Any] | None",
        "",
        "",
        "OPTION_TYPES = {",
        *(f'    "{row["name"]}": "{row["type"]}",' for row in rows),
        "}",
        "",
        "# The options that a Ray deployment may set for all its requests.",
        "DEPLOYMENT_DEFAULTS = (",
        *(f'    "{row["name"]}",' for row in rows if row["deployment_default"]),
        ")",
    ]
    return "\n".join(lines) + "\n"


def block_text(name: str, rows: list[Row]) -> str:
    if name.startswith("flags "):
        return flag_table(rows, name.split()[1:])
    planned = [row for row in rows if row["group"] in PLAN_GROUPS]
    writers: dict[str, Callable[[], str]] = {
        "fields": lambda: field_table(rows, chat_only=False),
        "chat fields": lambda: field_table(rows, chat_only=True),
        "keywords": lambda: keyword_table(rows),
        "plan keywords": lambda: "".join(
            f"    {row['name']}: {PYTHON_TYPES[row['type']]} | None = None,\n" for row in planned
        ),
    }
    return writers[name]()


def generated_files(rows: list[Row]) -> dict[Path, str]:
    files = {ROOT / "python/brinco/_option_table.py": python_module(rows)}
    for name in ("python/brinco/_plan.py", "docs/cli.md", "docs/server-api.md", "docs/python.md"):
        path = ROOT / name
        text, count = BLOCK.subn(lambda block: block[1] + block_text(block["name"], rows) + block[3], path.read_text())
        if count == 0:
            sys.exit(f"{name}: it has no generated block")
        files[path] = text
    return files


def stale_files(rows: list[Row]) -> dict[Path, str]:
    return {path: text for path, text in generated_files(rows).items() if not path.exists() or path.read_text() != text}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="a build folder, configured with BRINCO_TESTS")
    parser.add_argument("--check", action="store_true", help="only report the files that are out of date")
    arguments = parser.parse_args()
    stale = stale_files(read_table(arguments.build.absolute()))
    if arguments.check and stale:
        sys.exit(f"Out of date: {', '.join(str(path.relative_to(ROOT)) for path in stale)}. Run: {COMMAND}")
    for path, text in stale.items():
        path.write_text(text)
        print("wrote", path.relative_to(ROOT))


if __name__ == "__main__":
    main()
