"""The cache of layers. A layer is built aside and renamed into place, so it is whole or absent."""

import hashlib
import json
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from filelock import FileLock
from pydantic import BaseModel

from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.once import Once
from hwmatrix.progress import Detail, Progress
from hwmatrix.results import Package
from hwmatrix.workspace import Workspace

TOOL_TIMEOUT = 1800

T = TypeVar("T")

# How uv, rattler and Maven say it.
_NOT_PUBLISHED = re.compile(
    "No solution found|Cannot solve the request|Could not find artifact|was not found in"
)

# Where a cell finds each layer, on every engine.
RUNTIME, FRAMEWORK, CUDA = "/opt/runtime", "/opt/framework", "/opt/cuda"
REPRODUCER, QEMU, HELPERS = "/opt/reproducer", "/opt/qemu", "/opt/hwmatrix"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def for_arch(name: str, arch: str) -> str:
    return name if arch == "x86_64" else f"{name} for {arch}"


class Manifest(BaseModel):
    packages: dict[str, Package] = {}
    class_path: list[str] = []
    """Inside the cell, in order."""
    glibc: str = ""
    env: dict[str, str] = {}
    """What the user's own image sets."""


@dataclass(frozen=True)
class Layer:
    name: str
    files: Path
    manifest: Manifest
    digest: str
    """Covers what was asked for and what was received."""


@dataclass
class Build:
    """A layer in the making. Its builder fills `files` and `manifest`."""

    name: str
    files: Path
    scratch: Path
    manifest: Manifest
    workspace: Workspace
    detail: Detail

    def record(self, package: str, version: str, sha256: str) -> None:
        self.manifest.packages[package] = Package(version=version, sha256=sha256, layer=self.name)

    def run(self, tool: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        """Run a tool on the host, with the user's environment and so their mirrors and proxies."""
        log = self.scratch / "tool.log"
        with log.open("wb") as output, _following(log, self.detail):
            status = self.workspace.run(command, output, TOOL_TIMEOUT, {**os.environ, **(env or {})})
        if status:
            complaint = _complaint(log.read_text(errors="replace"))
            kind = NotPublishedError if _NOT_PUBLISHED.search(complaint) else CellError
            raise kind(f"{tool} failed: {complaint}")


class Store:
    def __init__(self, workspace: Workspace, progress: Progress) -> None:
        self.workspace = workspace
        self.progress = progress
        self._done: Once[Any] = Once()

    def layer(self, kind: str, name: str, inputs: object, fill: Callable[[Build], None]) -> Layer:
        """The layer for these inputs, which `fill` builds if the cache lacks it."""
        folder = self.workspace.cache / "layers" / f"{kind}-{digest([name, inputs])[:20]}"
        return self.once(folder, lambda: self._find_or_build(folder, name, fill))

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Once in this run."""
        return cast(T, self._done.get(key, compute))

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        """Keeps out other threads, and other runs that share the cache."""
        lock = FileLock(self.workspace.cache / "locks" / name)
        with lock.acquire(cancel_check=self._raise_if_cancelled):
            yield

    def _raise_if_cancelled(self) -> bool:
        self.workspace.check()
        return False

    def _find_or_build(self, folder: Path, name: str, fill: Callable[[Build], None]) -> Layer:
        if not folder.exists():
            with self.exclusively(folder.name):
                if not folder.exists():
                    self._build(folder, name, fill)
        stored = (folder / "manifest.json").read_text()
        return Layer(
            name, folder / "files", Manifest.model_validate_json(stored), digest([folder.name, stored])
        )

    def _build(self, folder: Path, name: str, fill: Callable[[Build], None]) -> None:
        with self.progress.building(name) as detail, self.workspace.scratch() as scratch:
            staged = scratch / "layer"
            build = Build(name, staged / "files", scratch, Manifest(), self.workspace, detail)
            try:
                build.files.mkdir(parents=True)
                fill(build)
                (staged / "manifest.json").write_text(build.manifest.model_dump_json(indent=1))
                folder.parent.mkdir(exist_ok=True)
                staged.rename(folder)
            except (CellError, OSError) as error:
                kind = type(error) if isinstance(error, CellError) else CellError
                raise kind(f"cannot build {name}: {error}") from None


@contextmanager
def _following(log: Path, detail: Detail) -> Iterator[None]:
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
