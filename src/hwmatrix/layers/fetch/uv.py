"""Runs uv, which comes with hwmatrix."""

import sys
from pathlib import Path

from uv import find_uv_bin

from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.build import Build


def uv(build: Build, *arguments: str | Path) -> None:
    cache = build.workspace.cache / "downloads" / "uv"
    build.run("uv", [find_uv_bin(), *arguments, "--color=never", "--cache-dir", cache], {"UV_NO_WRAP": "1"})


def constraints(build: Build) -> list[str]:
    """The option that holds uv to the lock file."""
    path = build.scratch / "constraints.txt"
    path.write_text("".join(f"{name}=={version}\n" for name, version in build.pins("pypi").items()))
    return ["--constraints", path.as_uri()] if build.pins("pypi") else []


def unpack_wheel(build: Build, requirement: str, folder: Path, arch: Arch = HOST_ARCH) -> str:
    """For a wheel that only carries files. Returns its version."""
    options = ["--no-deps", "--only-binary=:all:", "--python", sys.executable, *constraints(build)]
    options += ["--python-platform", f"{arch}-manylinux_2_28"]
    uv(build, "pip", "install", *options, "--target", folder, requirement)
    (metadata,) = folder.glob("*.dist-info")
    name, _, version = metadata.stem.rpartition("-")
    build.manifest.pins[f"pypi:{name}"] = version
    return version
