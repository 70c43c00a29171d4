"""Picks the engine."""

import platform
import sys
from collections.abc import Callable
from pathlib import Path

from hwmatrix.engines.base import Engine
from hwmatrix.errors import PrerequisiteError
from hwmatrix.layers.store import LayerStore


def _docker(layers: LayerStore, project_folder: Path) -> Engine:
    from hwmatrix.engines.docker import DockerEngine

    return DockerEngine(layers, project_folder)


def _sandbox(layers: LayerStore, project_folder: Path) -> Engine:
    from hwmatrix.engines.sandbox import SandboxEngine

    return SandboxEngine(layers.workspace)


ENGINES: dict[str, Callable[[LayerStore, Path], Engine]] = {"docker": _docker, "sandbox": _sandbox}
"""In order of preference."""


def require_supported_host() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise PrerequisiteError(
            f"cells run on x86-64 Linux, and this is {platform.machine()} {platform.system()}"
        )


def open_engine(name: str | None, layers: LayerStore, project_folder: Path) -> Engine:
    """The engine of that name or, with none, the first that works."""
    problems = []
    for candidate in [name] if name else ENGINES:
        try:
            return ENGINES[candidate](layers, project_folder)
        except PrerequisiteError as error:
            problems.append(f"the {candidate} engine cannot be used: {error}")
    raise PrerequisiteError("\n".join(problems))
