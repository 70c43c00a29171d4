"""The engines that hwmatrix knows. To add one, add its module and list it here.

The command line imports this module for the names, so each engine is loaded only when it is opened.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hwmatrix.engines.base import Engine
    from hwmatrix.layers.store import LayerStore


def _docker(layers: LayerStore, project_folder: Path) -> Engine:
    from hwmatrix.engines.docker import DockerEngine

    return DockerEngine(layers, project_folder)


def _sandbox(layers: LayerStore, project_folder: Path) -> Engine:
    from hwmatrix.engines.sandbox import SandboxEngine

    return SandboxEngine(layers.workspace)


def _podman(layers: LayerStore, project_folder: Path) -> Engine:
    from hwmatrix.engines.podman import PodmanEngine

    return PodmanEngine(layers, project_folder)


ENGINES: dict[str, Callable[[LayerStore, Path], Engine]] = {
    "docker": _docker,
    "sandbox": _sandbox,
    "podman": _podman,
}
"""For each name, the function that opens the engine or raises PrerequisiteError, in order of preference."""
