"""Chooses the first engine that can run a trial cell, and remembers how each trial went."""

import logging
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

from hwmatrix.base.files import holding_lock, write_atomically
from hwmatrix.engines.base import Engine, Launch, Mount, Root, User
from hwmatrix.engines.registry import ENGINES
from hwmatrix.engines.restrictions import kernel_state
from hwmatrix.errors import CellError, PrerequisiteError
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore, digest
from hwmatrix.masks.helpers import helpers_hash, helpers_layer

_logger = logging.getLogger(__name__)

_MOUNT_POINTS = (paths.RUNTIME, paths.HELPERS, paths.REPORT, "/dev", "/proc", "/sys/devices/system/cpu")
_TRIAL_TIMEOUT = 30
_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "PATH")


def require_supported_host() -> None:
    if (sys.platform, platform.machine()) != ("linux", HOST_ARCH.name):
        raise PrerequisiteError(
            f"cells run on x86-64 Linux, and this is {platform.machine()} {platform.system()}"
        )


def open_engine(name: str | None, layers: LayerStore, project_folder: Path) -> Engine:
    """Open the engine of that name or, without a name, the first one that works.

    An engine that failed its last trial is tried again only if it is named, or if no other works.
    """
    candidates = [name] if name else list(ENGINES)
    problems: dict[str, str] = {}
    for candidate in sorted(candidates, key=lambda each: _TrialMemory(layers, each).has_failed()):
        try:
            engine = open_and_try(candidate, layers, project_folder, trust_memory=True)
        except PrerequisiteError as error:
            problems[candidate] = f"the {candidate} engine cannot be used: {error}"
            _logger.debug("%s", problems[candidate])
            continue
        for failed in problems:
            if _TrialMemory(layers, failed).has_failed():
                layers.progress.note(f"Using the {candidate} engine, since {problems[failed]}")
        return engine
    raise PrerequisiteError("\n".join(problems[candidate] for candidate in candidates))


def open_and_try(name: str, layers: LayerStore, project_folder: Path, trust_memory: bool = False) -> Engine:
    """Open an engine and run a trial cell on it. Raise PrerequisiteError, with a remedy, if either fails."""
    memory = _TrialMemory(layers, name)
    try:
        engine = ENGINES[name](layers, project_folder)
    except CellError as error:
        raise PrerequisiteError(f"{error}; restart it, or choose another --engine") from None
    try:
        if trust_memory and memory.has_passed(engine.version):
            _logger.debug("Skipping the trial cell: the %s engine passed it, and nothing has changed", name)
        else:
            _try(engine, layers, memory)
    except BaseException:
        engine.close()
        raise
    return _WatchedEngine(engine, memory)


class _TrialMemory:
    """The outcome of an engine's last trial. It counts until the next boot, or a change of settings."""

    def __init__(self, layers: LayerStore, name: str) -> None:
        self._file = layers.workspace.cache / "trials" / name
        self._host = digest([kernel_state(), os.getuid(), helpers_hash(), [*map(os.getenv, _VARIABLES)]])

    def has_passed(self, version: str) -> bool:
        return self._holds(f"passed on {version}")

    def has_failed(self) -> bool:
        return self._holds("failed")

    def record_pass(self, version: str) -> None:
        self._write(f"passed on {version}")

    def record_failure(self) -> None:
        self._write("failed")

    def forget(self) -> None:
        self._write("unknown")

    def _holds(self, outcome: str) -> bool:
        with suppress(OSError):
            return self._file.read_bytes() == f"{self._host} {outcome}\n".encode()
        return False

    def _write(self, outcome: str) -> None:
        with suppress(OSError):  # Then the next run has its own trial.
            write_atomically(self._file, f"{self._host} {outcome}\n".encode())


def _try(engine: Engine, layers: LayerStore, memory: _TrialMemory) -> None:
    """Run a trial cell, which shows whether an engine works on this host. It needs no download."""
    root, helpers = _trial_root(layers), helpers_layer(layers)  # A failure here is not the engine's.
    try:
        _run_trial(engine, layers, root, helpers)
    except (CellError, TimeoutError) as error:
        memory.record_failure()
        raise PrerequisiteError(f"its trial cell failed: {error}\n{engine.remedy(str(error))}") from None
    memory.record_pass(engine.version)


def _trial_root(layers: LayerStore) -> Root:
    """Return a root that holds only mount points. The helpers are static programs, so they need no more."""

    def fill(build: Build) -> None:
        for path in _MOUNT_POINTS:
            (build.files / path.lstrip("/")).mkdir(parents=True)

    empty = layers.layer("trial", "the trial cell", _MOUNT_POINTS, fill)
    return Root(empty, empty, "trial", is_bare=True)


def _run_trial(engine: Engine, layers: LayerStore, root: Root, helpers: Layer) -> None:
    """Have the supervisor trace the CPU probe and record its output in a mount. Raise CellError if not."""
    probe = f"{paths.HELPERS}/probe-{HOST_ARCH.qemu_name}"
    with layers.workspace.scratch() as report:
        launch = Launch(
            root=root,
            mounts=[Mount(helpers.files, paths.HELPERS), Mount(report, paths.REPORT, writable=True)],
            command=[f"{paths.HELPERS}/supervisor", "-r", paths.REPORT, "-P", probe, "--", probe],
            env={},
            cwd="/",
            timeout=_TRIAL_TIMEOUT,
            memory=1 << 30,
            processes=256,
            devices=(),
        )
        with holding_lock(report):
            engine.run(launch)
        output = report / "output"
        if not (output.is_file() and output.read_bytes()):
            raise CellError(f"it wrote nothing to {report}")


class _WatchedEngine:
    """Passes everything on to an engine. If that fails to run a cell, the next run holds a new trial."""

    def __init__(self, engine: Engine, memory: _TrialMemory) -> None:
        self._engine = engine
        self._memory = memory
        self.name = engine.name
        self.version = engine.version

    @property
    def user(self) -> User:
        return self._engine.user

    def remedy(self, failure: str) -> str:
        return self._engine.remedy(failure)

    def prepare(self, root: Root) -> str:
        return self._engine.prepare(root)

    def run(self, launch: Launch) -> None:
        try:
            self._engine.run(launch)
        except CellError:
            self._memory.forget()
            raise

    def attach(self, launch: Launch) -> int:
        return self._engine.attach(launch)

    def close(self) -> None:
        self._engine.close()
