"""The folders of src/ include one another only in the order of the table of layers in docs/architecture.md."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SOURCE_SUFFIXES = {".h", ".cpp", ".cu", ".cuh", ".inc"}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def read_layers(root):
    """The folders in the first column of the table, lowest layer first."""
    section = (root / "docs/architecture.md").read_text().split("\n## Layers\n")[1].split("\n## ")[0]
    return re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)


def included_files(root, source):
    """The project's files that `source` includes, looked up as the compiler does."""
    for name in INCLUDE.findall(source.read_text()):
        candidates = (folder / name for folder in (source.parent, root / "src", root / "include"))
        if found := next((path for path in candidates if path.is_file()), None):
            yield found.resolve()


def includes_engine_api(root, header):
    """Whether a public header is brinco/engine.h, or includes it directly or indirectly."""
    return header == root / "include/brinco/engine.h" or any(
        includes_engine_api(root, other) for other in included_files(root, header)
    )


def layering_errors(root):
    layers = read_layers(root)
    src = root / "src"
    folders = {path.name for path in src.iterdir() if path.is_dir()}
    errors = [f"src/{name} is missing from the table of layers" for name in sorted(folders - set(layers))]
    errors += [f"src/{name} is in the table of layers, but does not exist" for name in layers if name not in folders]
    for rank, layer in enumerate(layers):
        for source in sorted(path for path in (src / layer).rglob("*") if path.suffix in SOURCE_SUFFIXES):
            for header in included_files(root, source):
                include = f"{source.relative_to(root)} includes {header.relative_to(root)}"
                if header.is_relative_to(src):
                    if header.relative_to(src).parts[0] in layers[rank + 1 :]:
                        errors.append(f"{include}, which is in a higher layer")
                elif rank < layers.index("api") and includes_engine_api(root, header):
                    errors.append(f"{include}, but layers below api must not depend on brinco/engine.h")
    return errors


def test_dependencies_run_one_way():
    errors = layering_errors(ROOT)
    assert not errors, "\n".join(errors)


VALID_TREE = {
    "docs/architecture.md": "# Title\n\n## Layers\n\n| `base` | a |\n| `api` | b |\n\n## Next\n\n| `other` | c |\n",
    "include/brinco/token.h": "",
    "include/brinco/engine.h": '#include "brinco/token.h"\n',
    "include/brinco/chat.h": '#include "brinco/engine.h"\n',
    "src/base/a.h": '#include <vector>\n#include "brinco/token.h"\n',
    "src/api/b.h": '#include "base/a.h"\n#include "brinco/engine.h"\n',
}


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("src/base/deep/c.cpp", '#include "api/b.h"', "includes src/api/b.h, which is in a higher layer"),
        ("src/base/c.cu", '#include "../api/b.h"', "includes src/api/b.h, which is in a higher layer"),
        ("src/base/c.h", "#include <brinco/engine.h>", "must not depend on brinco/engine.h"),
        ("src/base/c.h", '#include "brinco/chat.h"', "must not depend on brinco/engine.h"),
        ("src/extra/c.h", "", "src/extra is missing from the table"),
        ("docs/architecture.md", "\n## Layers\n| `base` |\n| `gone` |\n| `api` |\n", "src/gone is in the table"),
    ],
)
def test_each_kind_of_violation_is_reported(tmp_path, path, text, expected):
    root = tmp_path.resolve()
    for name, content in (VALID_TREE | {path: text}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    (error,) = layering_errors(root)
    assert expected in error
