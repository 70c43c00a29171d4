"""Installs packages from conda-forge into a layer."""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.build import Build


class Installed(NamedTuple):
    version: str
    sha256: str


def install(
    build: Build,
    specs: Sequence[str],
    folder: Path,
    prefix: str,
    keep: Sequence[str] = ("",),
    arch: Arch = HOST_ARCH,
    drop: Sequence[str] = (),
) -> dict[str, Installed]:
    """Install into `folder`, to be used at `prefix`, the packages whose names start as in `keep`."""
    request = build.scratch / "request.json"
    request.write_text(
        json.dumps(
            {
                "specs": specs,
                "constraints": [f"{name} {pin}" for name, pin in build.pins("conda").items()],
                "keep": keep,
                "drop": drop,
                "platform": arch.conda_platform,
                "folder": str(folder),
                "prefix": prefix,
                "cache": str(build.workspace.cache / "downloads" / "conda"),
            }
        )
    )
    build.run("conda-forge", [sys.executable, "-P", "-m", "hwmatrix.layers.fetch.conda_install", request])
    records = [json.loads(path.read_bytes()) for path in (folder / "conda-meta").glob("*.json")]
    shutil.rmtree(folder / "conda-meta")  # It names the host's cache and mirror.
    for record in sorted(records, key=lambda record: record["name"]):
        build.manifest.pins[f"conda:{record['name']}"] = f"=={record['version']} {record['build']}"
    return {record["name"]: Installed(record["version"], record["sha256"]) for record in records}
