"""The `Engine` type, and the description of a process that it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from hwmatrix.layers.store import Layer

HOSTNAME = "localhost"


@dataclass(frozen=True)
class Root:
    """The layers that an engine starts a cell from. On Docker they become one image."""

    system: Layer
    runtime: Layer
    runtime_name: str


class Mount(NamedTuple):
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Launch:
    """A process to start as PID 1, as the caller's user, with no network and no privileges.

    The supervisor holds a cell to its limits. The ones here are wider, and only back it up.
    """

    root: Root
    mounts: Sequence[Mount]
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: str
    timeout: float
    memory: int
    processes: int
    devices: Sequence[Path]


class Engine(Protocol):
    name: str
    version: str

    def prepare(self, root: Root) -> str:
        """Get ready to start cells from this root, and return a name that changes with its contents."""

    def run(self, launch: Launch) -> None:
        """Run the process, and leave nothing running. Raise CellError unless it ends with 0 in time."""

    def attach(self, launch: Launch) -> int:
        """Run it on this process's own standard streams, and return its exit status."""

    def close(self) -> None: ...
