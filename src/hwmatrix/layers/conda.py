"""Layers from conda-forge: JDKs, Pythons and CUDA libraries."""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hwmatrix.axes import Runtime
from hwmatrix.axes.cuda import Cuda
from hwmatrix.layers import store
from hwmatrix.layers.store import Build, Layer, Store, digest

RUNTIME_PACKAGES: dict[Runtime, str] = {"jdk": "openjdk", "python": "python"}

_GLIBC = "2.17"
"""Runtimes are chosen to run on the oldest system that a cell can have, and so on any host."""


class Installed(NamedTuple):
    version: str
    sha256: str


def runtime_layer(layers: Store, runtime: Runtime, version: str) -> Layer:
    package = RUNTIME_PACKAGES[runtime]

    def fill(build: Build) -> None:
        installed = install(build, [f"{package}={version}"], build.files, store.RUNTIME)
        build.record(package, installed[package].version, digest(installed))
        if runtime == "python":
            _compile_standard_library(build)

    return layers.layer(runtime, f"{package} {version}", [_GLIBC], fill)


def cuda_layer(layers: Store, cuda: Cuda) -> Layer:
    """Only CUDA's own libraries: a stray libstdc++ beside them would shadow the system's."""

    def fill(build: Build) -> None:
        prefix = build.scratch / "prefix"
        installed = install(build, [f"cuda-cudart={cuda.runtime}"], prefix, store.CUDA, keep=["cuda-cudart"])
        for library in (prefix / "lib").glob("libcudart.so.[0-9][0-9]"):
            shutil.copy(library, build.files)
        build.record("cuda-cudart", installed["cuda-cudart"].version, digest(installed))

    return layers.layer("cuda", f"CUDA {cuda.name}", [], fill)


def install(
    build: Build, specs: Sequence[str], folder: Path, prefix: str, keep: Sequence[str] = ("",)
) -> dict[str, Installed]:
    """Install into `folder`, to be used at `prefix`, those packages whose names start as in `keep`."""
    request = build.scratch / "request.json"
    request.write_text(
        json.dumps(
            {
                "specs": specs,
                "keep": keep,
                "platform": "linux-64",
                "glibc": _GLIBC,
                "folder": str(folder),
                "prefix": prefix,
                "cache": str(build.workspace.cache / "downloads" / "conda"),
            }
        )
    )
    build.run("conda-forge", [sys.executable, "-P", "-m", "hwmatrix.layers.conda_install", request])
    records = [json.loads(path.read_bytes()) for path in (folder / "conda-meta").glob("*.json")]
    shutil.rmtree(folder / "conda-meta")  # It names the host's cache and mirror.
    return {record["name"]: Installed(record["version"], record["sha256"]) for record in records}


def _compile_standard_library(build: Build) -> None:
    """An emulated Python would spend seconds on this in every cell. Image builds change file times."""
    (library,) = {path.parent.resolve() for path in build.files.glob("lib/python3*/os.py")}
    build.run(
        "compileall",
        [
            *(build.files / "bin" / "python", "-I", "-m", "compileall", "-q", "-f", "-j0"),
            *("--invalidation-mode=unchecked-hash", "-x", "/(tests?|idlelib|lib2to3)/", library),
        ],
    )
