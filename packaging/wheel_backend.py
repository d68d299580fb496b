"""scikit-build-core's build backend, with wheels that carry the shared libraries that they need and their licences."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    if not os.environ.get("CXX") and not any(map(shutil.which, ["c++", "g++", "clang++"])):
        sys.exit("Brinco needs a C++20 compiler. On Debian or Ubuntu, run: apt-get install g++")
    if os.environ.get("BRINCO_BUNDLE") == "0":
        return build.build_wheel(wheel_directory, config_settings, metadata_directory)

    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch, build.build_wheel(scratch, config_settings, metadata_directory))
        repaired, unpacked, packed = (Path(scratch, step) for step in ("repaired", "unpacked", "packed"))
        packed.mkdir()
        run("auditwheel", "repair", "--zip-compression-level=0", "--wheel-dir", repaired, plain)
        run("wheel", "unpack", "--dest", unpacked, only_entry(repaired))
        add_licences(only_entry(unpacked))
        run("wheel", "pack", "--dest-dir", packed, only_entry(unpacked))
        wheel = only_entry(packed)
        Path(wheel_directory).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
        return wheel.name


def run(tool: str, *arguments: str | Path) -> None:
    # Without build isolation, patchelf is in Python's folder, which may not be on the PATH.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    if subprocess.run([sys.executable, "-m", tool, *arguments], env=os.environ | {"PATH": path}).returncode != 0:
        sys.exit(f"{tool} failed. With BRINCO_BUNDLE=0 the package uses this system's libraries instead.")


def only_entry(folder: Path) -> Path:
    (entry,) = folder.iterdir()
    return entry


def dpkg_query(*arguments: str) -> str:
    if shutil.which("dpkg-query") is None:
        return ""
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True).stdout


def add_licences(root: Path) -> None:
    """Copies each bundled library's terms from the system's package, and says which source it was built from."""
    folder = next(root.glob("*.dist-info")) / "licenses" / "bundled"
    folder.mkdir(parents=True)
    sources = []
    for library in sorted(root.glob("brinco.libs/*")):
        name = re.sub(r"-[0-9a-f]{8}(?=[.])", "", library.name)  # without auditwheel's hash
        package = dpkg_query("--search", f"*/{name}").partition(": ")[0]
        terms = Path("/usr/share/doc", package.partition(":")[0], "copyright")
        if not package or not terms.is_file():
            print(f"Warning: no licence was found for {name}. Add it before you pass this wheel on.", file=sys.stderr)
            sources.append(f"{name}: unknown\n")
            continue
        shutil.copyfile(terms, folder / f"{name}.copyright")
        for common in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", terms.read_text(errors="replace")):
            if os.path.isfile(common):
                shutil.copyfile(common, folder / Path(common).name)
        source = dpkg_query("--show", "--showformat=${source:Package} ${source:Version}", package)
        sources.append(f"{name}: the distribution's source package {source}\n")
    (folder / "SOURCES").write_text("".join(sources))
