"""Runs a recipe's `build` commands when the user's own files are not there yet, or are out of date.

Files that someone else built, such as the wheels of a release, are never touched.
"""

import logging
import os
import shlex
import shutil
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from hwmatrix.base.files import file_hash, files_under, write_atomically
from hwmatrix.cell.stack import host_version, machine_root
from hwmatrix.config.project import Project
from hwmatrix.config.project_files import files_digest
from hwmatrix.config.recipe import Recipe
from hwmatrix.errors import CellError
from hwmatrix.isa.registry import ARCHES, HOST_ARCH
from hwmatrix.layers.build import TOOL_TIMEOUT
from hwmatrix.layers.fetch.local import find_matches
from hwmatrix.layers.origins import file_stamp
from hwmatrix.layers.store import LayerStore, digest
from hwmatrix.plan.cell import Cell
from hwmatrix.runner.clean_copy import copy_sources, source_files
from hwmatrix.runtimes.package import uncached_build
from hwmatrix.runtimes.registry import suite_runners
from hwmatrix.runtimes.system_runtime import SYSTEM

_logger = logging.getLogger(__name__)
_LINES_SHOWN = 30
_Stamps = dict[str, list[int]]


def build_own_files(layers: LayerStore, project: Project, cell: Cell) -> None:
    """Build the files that the cell's recipe names, if need be. That happens at most once in a run."""
    for recipe in project.matrix.recipes(cell.framework):
        if recipe.build and recipe.arch in (None, cell.machine.cpu.arch.name):
            key = digest([str(project.folder.resolve()), recipe.local_patterns])[:16]
            layers.once(("own build", key), partial(_bring_up_to_date, layers, project, cell, recipe, key))


def _bring_up_to_date(layers: LayerStore, project: Project, cell: Cell, recipe: Recipe, key: str) -> None:
    framework, folder = cell.framework, project.folder.resolve()
    with layers.exclusively(f"build-{key}"):
        before = _stamps(folder, recipe.local_patterns)
        records = {name: _record_of(layers, Path(name)) for name in before}
        ours = {name: record.read_bytes() for name, record in records.items() if record.is_file()}
        is_complete = all(_stamps(folder, [pattern]) for pattern in recipe.local_patterns)
        if is_complete and (not ours or {*ours.values()} == {_inputs(recipe, _sources(project), ours)}):
            why = "the project has not changed" if ours else "its files were built by other means"
            _logger.debug("Not building %s: %s", framework, why)
            return

        # An old file must not be tested if the build fails, or gives the new one another name.
        for name in ours:
            Path(name).unlink()
        sources = _sources(project)  # An edit during the build must cause another.
        version = _version_to_build_with(layers, project, cell, recipe)
        is_built = False
        try:
            _build_in_a_copy(layers, project, framework, recipe, version)
            is_built = True
        finally:  # What a failed build leaves is ours too, and so is replaced by the next one.
            now = _stamps(folder, recipe.local_patterns)
            made = [name for name, stamp in now.items() if name in ours or before.get(name) != stamp]
            inputs = _inputs(recipe, sources, made) if is_built else b""
            for name in made:
                write_atomically(_record_of(layers, Path(name)), inputs)


def _record_of(layers: LayerStore, file: Path) -> Path:
    """Return the file that says what hwmatrix built this one from, and that exists only if it did.

    The key leaves out where the file lies, since a checkout may be renamed, moved or copied.
    """
    key = digest([file.name, file_hash(file), int(file.stat().st_mtime)])
    return layers.workspace.cache / "builds" / key


def _version_to_build_with(layers: LayerStore, project: Project, cell: Cell, recipe: Recipe) -> str:
    if cell.machine.runtime_version != SYSTEM:
        return cell.machine.runtime_version
    root = machine_root(layers, cell.machine, project.folder, recipe.apt, cell.framework)
    return host_version(layers, cell.machine, root)


def _build_in_a_copy(
    layers: LayerStore, project: Project, framework: str, recipe: Recipe, version: str
) -> None:
    """Build from a clean copy, and bring back the files that the recipe names.

    In the project itself, a build would reuse stale objects from build/, and might change tracked files.
    """
    with layers.workspace.scratch() as scratch:
        copy = copy_sources(project, scratch / "sources")
        before = _stamps(copy, recipe.local_patterns)
        _run_commands(layers, copy, framework, recipe, version)
        for name, stamp in _stamps(copy, recipe.local_patterns).items():
            if before.get(name) != stamp and Path(name).is_relative_to(scratch):
                target = project.folder / os.path.relpath(name, copy)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(name, target)


def _stamps(folder: Path, patterns: Sequence[str]) -> _Stamps:
    matches = (path for pattern in patterns for path in find_matches(folder, pattern))
    files = (file for path in matches for file in (files_under(path) if path.is_dir() else [path]))
    return {os.path.normpath(file): file_stamp(file) for file in files if file.is_file()}


def _sources(project: Project) -> dict[str, str]:
    """Return a digest of each file that a build may read, by its path."""
    folder = project.folder.resolve()
    return {str(file): files_digest(folder, [file]) for file in source_files(project)}


def _inputs(recipe: Recipe, sources: Mapping[str, str], made: Collection[str]) -> bytes:
    return digest([recipe.build, [sources[name] for name in sorted(sources.keys() - set(made))]]).encode()


def _run_commands(layers: LayerStore, folder: Path, framework: str, recipe: Recipe, version: str) -> None:
    with layers.progress.building(f"{framework} from its sources"):
        errand = uncached_build(layers)
        env = {**os.environ, **recipe.runtime.build_environment(layers, errand, version)}
        for command in recipe.build:
            log, failure = errand.scratch / "build.log", f"cannot build {framework}: `{shlex.join(command)}`"
            runner = suite_runners().get(command[0])
            arch = ARCHES.get(recipe.arch or "", HOST_ARCH)
            for_tool = runner.build_environment(layers, folder, arch, command[1:]) if runner else {}
            try:
                with log.open("wb") as stream:
                    status = layers.workspace.run(command, stream, TOOL_TIMEOUT, env | for_tool, folder)
            except TimeoutError:
                raise CellError(f"{failure} took over {TOOL_TIMEOUT} s; run it yourself first") from None
            except OSError as error:
                raise CellError(f"{failure} did not start: {error.strerror}") from None
            if status:
                lines = log.read_text(errors="replace").rstrip().splitlines()[-_LINES_SHOWN:]
                advice = "Correct the recipe's `build`, or build the files yourself. Its output ended with:"
                raise CellError("\n".join([f"{failure} exited with {status}. {advice}", *lines]))
