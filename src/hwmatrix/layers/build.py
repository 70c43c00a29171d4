"""The `Build` type: a layer while it is being built, and the tools that it runs on the host."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from hwmatrix.base.files import file_hash
from hwmatrix.base.progress import ShowDetail
from hwmatrix.base.workspace import Workspace
from hwmatrix.credentials import without_credentials
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers.libc import Libc
from hwmatrix.layers.origins import Origins, WatchedFile, file_stamp
from hwmatrix.results import Package

TOOL_TIMEOUT = 1800
_TOOL_LOG = "tool.log"
_LONGEST_COMPLAINT = 2000

# This is how uv, rattler and Maven say that a registry has nothing that fits.
_NOT_PUBLISHED = re.compile(
    "No solution found|Cannot solve the request|Could not find artifact|was not found in(?! the pkg-config)"
)
_REFUSAL = re.compile(
    r"(?i)\b(?:(401)\W{1,3}Unauthorized|(403)\W{1,3}Forbidden|status(?: code)?:? (40[13]))\b"
)


class ToolError(CellError):
    """A tool failed without a registry having said what it has, as when there is no network."""


class Manifest(BaseModel):
    """What a layer holds. It names nothing of the host that built it."""

    packages: dict[str, Package] = {}
    class_path: list[str] = []
    """Java's class path entries, in order, as paths inside the cell."""
    library_path: list[str] = []
    """The folders for the loader to search, in order, as paths inside the cell."""
    program_path: list[str] = []
    """The folders to put on PATH, in the same way."""
    glibc: str = ""
    musl: str = ""
    """The layer of a system has the version of its C library in one of these two."""
    env: dict[str, str] = {}
    """The variables that it sets in a cell, such as those of the user's own image."""
    pins: dict[str, str] = {}
    """The exact version of all that was resolved, by `registry:package`."""
    local: list[str] = []
    """Which of the packages no lock holds, such as the user's own files."""

    @property
    def libc(self) -> Libc:
        """Return the C library of a system."""
        return Libc("musl", self.musl) if self.musl else Libc("glibc", self.glibc)

    @property
    def published_hashes(self) -> dict[str, str]:
        return {name: package.sha256 for name, package in self.packages.items() if name not in self.local}


@dataclass
class Build:
    """A layer while it is being built. Its builder fills `files` and `manifest`."""

    name: str
    files: Path
    scratch: Path
    manifest: Manifest
    workspace: Workspace
    detail: ShowDetail
    locked: Mapping[str, str] = field(default_factory=dict)
    """The pins of the lock file, if it has this layer."""
    origins: Origins = field(default_factory=Origins)
    doubts: list[str] = field(default_factory=list)
    """Why what it fetched may be out of date. They are not stored with the layer."""
    is_repair: bool = False
    """Whether it replaces a damaged layer. What damaged that one may have damaged the downloads too."""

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

    def watch(self, path: Path, sha256: str) -> None:
        """Have the layer built again once a file on this host no longer has the hash that it has now."""
        stamp = file_stamp(path)
        require_unchanged(path, sha256, file_hash(path))
        self.origins.files[str(path)] = WatchedFile(sha256=sha256, stamp=stamp)

    def run(
        self,
        tool: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        inherited: Mapping[str, str] = os.environ,
        timeout: float = TOOL_TIMEOUT,
        cwd: Path | None = None,
        quote: Callable[[str], str] = lambda output: "",
    ) -> str:
        """Run a tool on the host, and return its output. `env` is added to the `inherited` variables.

        If it fails, `quote` may pick the part of the output that says why, in place of the usual lines.
        """
        log = self.scratch / _TOOL_LOG
        with log.open("wb") as stream, following(log, self.detail):
            status = self.workspace.run(command, stream, timeout, {**inherited, **(env or {})}, cwd)
        output = self.last_output()
        if status:
            complaint = quote(without_credentials(output))[:_LONGEST_COMPLAINT] or _complaint(output)
            # uv calls a package missing when its index refuses, and gives the cause only in a last hint.
            if refused := refusal_in(re.findall(r"(?m)^\s*hint: (.*)", output) + complaint.splitlines()):
                raise CellError(refused)
            kind = NotPublishedError if _NOT_PUBLISHED.search(complaint) else ToolError
            raise kind(f"{tool} failed: {complaint}")
        return output

    def last_output(self) -> str:
        """Return all that the latest tool printed, also if it failed."""
        return (self.scratch / _TOOL_LOG).read_text(errors="replace")


Recheck = Callable[[Build, Manifest], bool]
"""Says whether the registries still have the same files for the versions of a stored layer.

The build that it is given makes no layer. It has the stored layer's pins and origins.
"""


def no_answer(layer_name: str) -> str:
    return f"No registry answers for {layer_name}, so it stays as last resolved, which may be out of date"


def refusal(status: int) -> str:
    return f"a registry refused access with HTTP {status}; check your credentials for it"


def refusal_in(lines: Sequence[str]) -> str | None:
    """Describe the first of a tool's lines that says that a registry answered 401 or 403."""
    for line in map(without_credentials, lines):
        if found := _REFUSAL.search(line):
            return f"{refusal(int(next(filter(None, found.groups()))))}\n{line}"
    return None


def require_unchanged(path: Path, before: str, now: str) -> None:
    """Refuse a file whose hash has changed since the build chose it."""
    if now != before:
        raise CellError(f"{path} changed while it was being installed; run again once it is complete")


@contextmanager
def following(log: Path, detail: ShowDetail) -> Iterator[None]:
    """Pass on the last line of a growing log."""
    done = threading.Event()

    def follow() -> None:
        with log.open(errors="replace") as stream:
            while not done.wait(0.3):
                if lines := stream.read().strip().splitlines():
                    detail(without_credentials(lines[-1]))

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        done.set()
        follower.join()


def _complaint(log: str) -> str:
    """Return the part of a tool's output that says what went wrong."""
    lines = [line.strip() for line in without_credentials(log).splitlines() if line.strip()]
    first = next((n for n, line in enumerate(lines) if re.search(r"^(E:|\[ERROR)|\berror:", line)), None)
    telling = lines[-8:] if first is None else lines[first : first + 8]
    return "\n".join(telling).partition("-> [Help")[0].removesuffix("[ERROR] ").strip()[:_LONGEST_COMPLAINT]
