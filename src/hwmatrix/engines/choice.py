"""Picks the engine."""

import platform
import sys
from pathlib import Path

from hwmatrix.engines.base import Engine
from hwmatrix.engines.registry import ENGINES
from hwmatrix.errors import PrerequisiteError
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.store import LayerStore


def require_supported_host() -> None:
    if (sys.platform, platform.machine()) != ("linux", HOST_ARCH.name):
        raise PrerequisiteError(
            f"cells run on x86-64 Linux, and this is {platform.machine()} {platform.system()}"
        )


def open_engine(name: str | None, layers: LayerStore, project_folder: Path) -> Engine:
    """Open the engine of that name or, without a name, the first one that works."""
    problems = []
    for candidate in [name] if name else ENGINES:
        try:
            return ENGINES[candidate](layers, project_folder)
        except PrerequisiteError as error:
            problems.append(f"the {candidate} engine cannot be used: {error}")
    raise PrerequisiteError("\n".join(problems))
