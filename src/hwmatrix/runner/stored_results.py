"""Stores results for reuse, under a key that covers everything that can change a cell's outcome."""

import contextlib
import hashlib
import os
import platform
import re
import shutil
import threading
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from hwmatrix.base.files import files_under, remove_tree, tree_hash
from hwmatrix.base.workspace import Workspace
from hwmatrix.cell.stack import LayerStack
from hwmatrix.config.project import Scenario
from hwmatrix.layers.store import digest
from hwmatrix.plan.cell import Cell
from hwmatrix.results import CellResult, Executed, Verdict

_PREFIX_CHARACTERS = 16
_EXECUTED: TypeAdapter[Executed | None] = TypeAdapter(Executed | None)
_HASHING_OWN_CODE = threading.Lock()


@cache
def _own_code() -> str:
    hashed = hashlib.sha256()
    for path in files_under(Path(__file__).parent.parent):
        hashed.update(path.read_bytes())
    return hashed.hexdigest()


@cache
def _host_cpu() -> list[str]:
    cpuinfo = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return re.findall(
        r"^(?:vendor_id|cpu family|model|model name|stepping|flags)\s*:.*", cpuinfo, re.MULTILINE
    )


def cell_key(cell: Cell, stack: LayerStack, engine: str) -> str:
    """Return the key of the cell's stored result. `engine` names the engine, its version and the image."""
    with _HASHING_OWN_CODE:  # Otherwise each thread would do it for its first cell.
        own_code = _own_code()
    inputs = digest(
        [
            [own_code, engine, platform.release(), len(os.sched_getaffinity(0))],
            [cell.id, cell.axes, cell.mask, stack.mask.name, None if stack.mask.emulates else _host_cpu()],
            scenario_inputs(cell.scenario),
            [entry in cell.known_failures for entry in cell.scenario.spec.known],
            [layer.digest for layer in stack.layers],
        ]
    )
    return _key_prefix(cell) + inputs[_PREFIX_CHARACTERS:]


def scenario_inputs(scenario: Scenario) -> list[object]:
    """Return the settings of a scenario, and a digest of each file or folder that it reads."""
    return [
        [tree_hash(scenario.folder), scenario.document.data],
        [tree_hash(path) for path in scenario.suite_paths.values()],
        list(scenario.layout.other_digests().values()) if scenario.layout else None,
    ]


def _key_prefix(cell: Cell) -> str:
    """Return how every key of this cell starts. Unlike the rest, it is known before any layer is built."""
    return digest(cell.id)[:_PREFIX_CHARACTERS]


class StoredResults:
    """The results in the cache. One that cannot be read or written only means that its cell runs again."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folder = workspace.cache / "results"

    def restore(self, key: str, folder: Path) -> CellResult | None:
        """Return the stored result, if there is one, and copy the cell's files into `folder`."""
        try:
            result = CellResult.model_validate_json((self._folder / key / "result.json").read_bytes())
            result.executed = _EXECUTED.validate_json((self._folder / key / "executed.json").read_bytes())
            shutil.copytree(self._folder / key / "files", folder, dirs_exist_ok=True)
        except (OSError, ValueError):
            return None
        result.cached = True
        return result

    def why_missing(self, cell: Cell, key: str) -> str:
        """Say why `restore` found nothing under the key."""
        others = {entry.name for entry in self._folder.glob(f"{_key_prefix(cell)}*")}
        if key in others:
            return "its stored result cannot be read"
        if others:
            return "its scenario, layers, engine, host or hwmatrix itself changed since a result was stored"
        return "it has no stored result"

    def withdraw(self, cell: Cell) -> None:
        """Remove every stored result of the cell, whatever its inputs were."""
        for entry in self._folder.glob(f"{_key_prefix(cell)}*"):
            with contextlib.suppress(OSError):
                remove_tree(entry)

    def keep(self, key: str, result: CellResult, folder: Path) -> None:
        """Store a `pass` or `known` result. Any other verdict removes what was stored under the key."""
        with contextlib.suppress(OSError):
            remove_tree(self._folder / key)
            if result.verdict in (Verdict.PASS, Verdict.KNOWN):
                with self._workspace.scratch() as scratch:
                    shutil.copytree(folder, scratch / "entry" / "files")
                    (scratch / "entry" / "result.json").write_text(result.model_dump_json(), encoding="utf-8")
                    (scratch / "entry" / "executed.json").write_bytes(_EXECUTED.dump_json(result.executed))
                    self._folder.mkdir(exist_ok=True)
                    (scratch / "entry").rename(self._folder / key)
