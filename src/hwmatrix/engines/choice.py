"""Chooses the first engine that can run a trial cell, and remembers how each trial went."""

import logging
import platform
import sys
from pathlib import Path

from hwmatrix.engines.base import Engine, Launch, Root, User
from hwmatrix.engines.memory import TrialMemory
from hwmatrix.engines.registry import ENGINES
from hwmatrix.engines.trial import run_trial, trial_root
from hwmatrix.errors import CellError, PrerequisiteError
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.store import LayerStore
from hwmatrix.masks.helpers import helpers_layer

_logger = logging.getLogger(__name__)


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
    for candidate in sorted(candidates, key=lambda each: TrialMemory(layers, each).has_failed()):
        try:
            engine = open_and_try(candidate, layers, project_folder, trust_memory=True)
        except PrerequisiteError as error:
            problems[candidate] = f"the {candidate} engine cannot be used: {error}"
            _logger.debug("%s", problems[candidate])
            continue
        for failed in problems:
            if TrialMemory(layers, failed).has_failed():
                layers.progress.note(f"Using the {candidate} engine, since {problems[failed]}")
        return engine
    raise PrerequisiteError("\n".join(problems[candidate] for candidate in candidates))


def open_and_try(name: str, layers: LayerStore, project_folder: Path, trust_memory: bool = False) -> Engine:
    """Open an engine and run a trial cell on it. Raise PrerequisiteError, with a remedy, if either fails."""
    memory = TrialMemory(layers, name)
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


def _try(engine: Engine, layers: LayerStore, memory: TrialMemory) -> None:
    root, helpers = trial_root(layers), helpers_layer(layers)  # A failure here is not the engine's.
    try:
        run_trial(engine, layers, root, helpers)
    except (CellError, TimeoutError) as error:
        memory.record_failure()
        raise PrerequisiteError(f"its trial cell failed: {error}\n{engine.remedy(str(error))}") from None
    memory.record_pass(engine.version)


class _WatchedEngine:
    """Passes everything on to an engine. If that fails to run a cell, the next run holds a new trial."""

    def __init__(self, engine: Engine, memory: TrialMemory) -> None:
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
