"""Runs uv, which comes with hwmatrix."""

import sys
from pathlib import Path

from uv import find_uv_bin

from hwmatrix.layers.store import Build


def uv(build: Build, *arguments: str | Path) -> None:
    cache = build.workspace.cache / "downloads" / "uv"
    build.run("uv", [find_uv_bin(), *arguments, "--color=never", "--cache-dir", cache], {"UV_NO_WRAP": "1"})


def unpack_wheel(build: Build, requirement: str, folder: Path, arch: str = "x86_64") -> str:
    """For a wheel that only carries files. Returns its version."""
    platform = ("--python", sys.executable, "--python-platform", f"{arch}-manylinux_2_28")
    uv(
        build,
        "pip",
        "install",
        "--no-deps",
        "--only-binary=:all:",
        *platform,
        "--target",
        folder,
        requirement,
    )
    (metadata,) = folder.glob("*.dist-info")
    return metadata.stem.rpartition("-")[2]
