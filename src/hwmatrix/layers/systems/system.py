"""The `System` type: one value of the `os` axis."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import LayerStore


@dataclass(frozen=True)
class System(ABC):
    name: str
    glibc: str | None
    """The version of its glibc. It is None if only the system's files can tell."""
    is_users_own: ClassVar[bool] = False
    """The user's own system is tested as it is. The others get time zones and service names added."""

    def current_version(self, layers: LayerStore, arch: Arch, project_folder: Path) -> str | None:
        """Identify the present contents of a system that may change under its name, as an image may."""
        return None

    def local_files(self, project_folder: Path) -> list[Path]:
        """List the user's own files that the system is made from."""
        return []

    @abstractmethod
    def fill(self, layers: LayerStore, build: Build, arch: Arch, version: str | None) -> None:
        """Put the root file system into `build.files`. `version` is what `current_version` returned."""
