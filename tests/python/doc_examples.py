"""The examples of the pages that ask to have them run. docs/testing.md describes the marks."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TIMEOUT = 600

PAGE_MARK = re.compile(r"^<!-- examples: (run|slow) -->$", re.MULTILINE)
BLOCK = re.compile(r"^(?:<!-- (file|not run): (.+?) -->\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


@dataclass
class Example:
    page: Path
    language: str  # "cpp", "python" or "sh"
    line: int
    code: str
    files: dict[str, str]
    slow: bool

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def examples(page):
    """Each C++ block is a program. A page's Python blocks are one script, and so are its shell blocks."""
    text = page.read_text()
    mark = PAGE_MARK.search(text)
    found, files = {}, {}
    for block in BLOCK.finditer(text) if mark else ():
        kind, name, language, code = block.groups()
        line = text.count("\n", 0, block.start(4)) + 1
        if kind == "file":
            files[name] = code
        elif kind is None and language in ("cpp", "python", "sh"):
            key = line if language == "cpp" else language
            found.setdefault(key, Example(page, language, line, "", files, mark[1] == "slow")).code += code
    assert found or not mark, f"{page} has no example to run"
    return list(found.values())


def all_examples():
    return [example for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] for example in examples(page)]


def with_model(code, model):
    """`model` in place of every SmolLM2, and as its own draft."""
    code = re.sub(r"HuggingFaceTB/SmolLM2-[\w.]+(-Instruct)?", lambda _: str(model), code)
    return re.sub(r"""((?:\bdraft"?\s*[=:]\s*"?|--draft |-d ))auto\b""", r"\1self", code)


def run(example, model, folder, build):
    """Runs it in the empty `folder` against the programs in `build`, and returns what it printed."""
    script = f"example.{'py' if example.language == 'python' else example.language}"
    for name, code in (example.files | {script: example.code}).items():
        (folder / name).write_text(with_model(code, model))
    if example.language == "cpp":
        library = build / "packaging"
        flags = ["-std=c++20", "-Wall", "-Werror", f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}"]
        subprocess.run(["c++", script, *flags, "-lbrinco", "-o", "example"], cwd=folder, check=True)
    command = {"cpp": ["./example"], "python": [sys.executable, script], "sh": ["bash", "-euo", "pipefail", script]}
    path = os.pathsep.join([str(build), str(Path(sys.executable).parent), os.environ["PATH"]])
    # A file and a process group, since an example may leave a server behind.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        options = {"cwd": folder, "env": os.environ | {"PATH": path}, "stdin": subprocess.DEVNULL, "stdout": output}
        with subprocess.Popen(command[example.language], start_new_session=True, **options) as child:
            try:
                child.wait(TIMEOUT)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        output.seek(0)
        printed = output.read()
    assert child.returncode == 0, printed
    return printed
