"""A layer in the making, and the tools that it runs on the host."""

import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from hwmatrix.base.progress import ShowDetail
from hwmatrix.base.workspace import Workspace
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.results import Package

TOOL_TIMEOUT = 1800

# How uv, rattler and Maven say it.
_NOT_PUBLISHED = re.compile(
    "No solution found|Cannot solve the request|Could not find artifact|was not found in"
)


class Manifest(BaseModel):
    packages: dict[str, Package] = {}
    class_path: list[str] = []
    """Inside the cell, in order."""
    library_path: list[str] = []
    """Likewise."""
    glibc: str = ""
    env: dict[str, str] = {}
    """What the user's own image sets."""
    pins: dict[str, str] = {}
    """The exact version of all that was resolved, by `registry:package`."""
    local: list[str] = []
    """Which of the packages are the user's own files."""

    @property
    def published_hashes(self) -> dict[str, str]:
        return {name: package.sha256 for name, package in self.packages.items() if name not in self.local}


@dataclass
class Build:
    """A layer in the making. Its builder fills `files` and `manifest`."""

    name: str
    files: Path
    scratch: Path
    manifest: Manifest
    workspace: Workspace
    detail: ShowDetail
    locked: Mapping[str, str] = field(default_factory=dict)
    """The pins of the lock file, if it has this layer."""

    def pins(self, registry: str) -> dict[str, str]:
        prefix = f"{registry}:"
        return {
            name.removeprefix(prefix): pin for name, pin in self.locked.items() if name.startswith(prefix)
        }

    def record(
        self, package: str, version: str, sha256: str, file: str | None = None, path: str | None = None
    ) -> None:
        """Note a package that the layer holds. `file` and `path` are as in `Package`."""
        self.manifest.packages[package] = Package(
            version=version, sha256=sha256, layer=self.name, file=file, path=path
        )

    def run(self, tool: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        """Run a tool on the host, with the user's environment and so their mirrors and proxies."""
        log = self.scratch / "tool.log"
        with log.open("wb") as output, _following(log, self.detail):
            status = self.workspace.run(command, output, TOOL_TIMEOUT, {**os.environ, **(env or {})})
        if status:
            complaint = _complaint(log.read_text(errors="replace"))
            kind = NotPublishedError if _NOT_PUBLISHED.search(complaint) else CellError
            raise kind(f"{tool} failed: {complaint}")


@contextmanager
def _following(log: Path, detail: ShowDetail) -> Iterator[None]:
    """Pass on the last line of a growing log."""
    done = threading.Event()

    def follow() -> None:
        with log.open(errors="replace") as stream:
            while not done.wait(0.3):
                if lines := stream.read().strip().splitlines():
                    detail(lines[-1])

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        done.set()
        follower.join()


def _complaint(log: str) -> str:
    """The part of a tool's output that says what went wrong."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    first = next((n for n, line in enumerate(lines) if re.search(r"^(E:|\[ERROR)|\berror:", line)), None)
    telling = lines[-8:] if first is None else lines[first : first + 8]
    return "\n".join(telling).partition("-> [Help")[0].removesuffix("[ERROR] ").strip()[:2000]
