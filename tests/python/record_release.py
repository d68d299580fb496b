"""Records a release's public surface in tests/release, from the build in BRINCO_BUILD.

Usage: python tests/python/record_release.py [flags] [fields] [python] [digests]
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import release_outputs
import release_support as release
from conftest import BUILD, Program

BRINCO = Program(BUILD / "brinco")

# A good value for each kind that --help shows, and the arguments of the flags that need more than that.
VALUES = {"N": "4", "X": "0.5", "TEXT": "a", "FILE": "text.txt", "SIZE": "64kB", "MODEL": "self", "LIST": "lookup"}
VALUES |= {"SCHEMA": "schema.json", "ID=VALUE": "5=1.5", "HOST": "localhost", "KEY": "a", "NAME": "localhost"}
VALUES |= {"ORIGIN": "http://localhost:3000"}
ARGUMENTS = {
    "--model": release.MISSING_MODEL,
    "--tools": "tools.json",
    "--rate": "0.5 --latency 0.5",
    "--latency": "0.5 --rate 0.5",
    "--depth": "4 --curve",
}
COMPANIONS = {"--draft-quant": " -d self", "--json-after": " --json-object"}


def listed_flags(command):
    """Arguments that use each spelling and each choice in the command's help."""
    text = BRINCO.run(*command.split(), "--help").stdout
    for names, kind in re.findall(r"^  (-[\w,-]+)(?: (\S+))?", text, re.MULTILINE):
        long_name = names.split(",")[-1]
        values = kind.split("|") if "|" in kind or not kind else [ARGUMENTS.get(long_name) or VALUES[kind]]
        for name in names.split(","):
            yield from (f"{name} {value}".strip() + COMPANIONS.get(long_name, "") for value in values)


def record_flags(folder):
    """Adds the flags that --help lists. Other spellings are added by hand."""
    flags = release.recorded("flags")
    commands = re.findall(r"^  ([a-z]+)  ", BRINCO.run("--help").stdout, re.MULTILINE)
    for command in ["", *commands]:
        known = flags.setdefault(command, {"accepted": [], "ignored": []})
        known["accepted"] = sorted({*known["accepted"], *listed_flags(command)})
        problems = release.flag_regressions(BRINCO, folder, command, known)
        assert not problems, f"{command}: {problems}"
    return flags


def record_fields(folder):
    import tiny_models

    model = tiny_models.save(folder / "tiny")
    return {
        "commands": release_outputs.command_fields(BRINCO, model, folder),
        "hub": {
            one: release_outputs.hub_fields(BRINCO, one) for one in (release_outputs.PULL, release_outputs.INSPECT)
        },
        "server": release_outputs.server_fields(BRINCO, model, folder),
    }


def record_digests(_folder):
    old = release.recorded("digests")
    return {
        "check": {arguments: release_outputs.check_digests(BRINCO, arguments) for arguments in old["check"]},
        "exact_test": {cases: release_outputs.exact_test_digest(BUILD, cases) for cases in old["exact_test"]},
    }


def to_text(value, indent=""):
    """JSON with a line for each value that fits in one, so that a change makes a small diff."""
    line, inner = json.dumps(value), indent + " "
    if len(line) <= 160 or not isinstance(value, dict | list):
        return line
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + to_text(item, inner) for item in value) + f"\n{indent}]"
    members = (f"{inner}{json.dumps(key)}: {to_text(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"


RECORDERS = {
    "flags": record_flags,
    "fields": record_fields,
    "python": lambda _folder: release.python_api(),
    "digests": record_digests,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or RECORDERS:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["BRINCO_CACHE"] = scratch
            (release.DATA / f"{name}.json").write_text(to_text(RECORDERS[name](Path(scratch))) + "\n")
