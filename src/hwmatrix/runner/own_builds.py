"""Runs a recipe's `build` commands when the user's own files are not there yet, or are out of date.

Files that someone else built, such as the wheels of a release, are never touched.
"""

import logging
import os
import shlex
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from hwmatrix.base.files import files_under, write_atomically
from hwmatrix.cell.stack import host_version, machine_stack
from hwmatrix.config.project import Project
from hwmatrix.config.project_files import files_digest, project_files
from hwmatrix.config.recipe import Recipe
from hwmatrix.errors import CellError
from hwmatrix.layers.build import TOOL_TIMEOUT
from hwmatrix.layers.fetch.local import find_matches
from hwmatrix.layers.origins import file_stamp
from hwmatrix.layers.store import LayerStore, digest
from hwmatrix.plan.cell import Cell
from hwmatrix.runner.clean_copy import copy_sources
from hwmatrix.runtimes.package import uncached_build
from hwmatrix.runtimes.system_runtime import SYSTEM

_logger = logging.getLogger(__name__)
_LINES_SHOWN = 30
_Stamps = dict[str, list[int]]


class _LastBuild(BaseModel):
    inputs: str = ""
    """A digest of the commands and of the project's files as the build left them."""
    made: _Stamps = {}
    """The stamp of each file that it made."""


def build_own_files(layers: LayerStore, project: Project, cell: Cell) -> None:
    """Build the files that the cell's recipe names, if need be. That happens at most once in a run."""
    for recipe in project.matrix.recipes(cell.axes["framework"]):
        if recipe.build:
            key = digest([str(project.folder.resolve()), recipe.local_patterns])[:16]
            layers.once(("own build", key), partial(_bring_up_to_date, layers, project, cell, recipe, key))


def _bring_up_to_date(layers: LayerStore, project: Project, cell: Cell, recipe: Recipe, key: str) -> None:
    framework, record = cell.axes["framework"], layers.workspace.cache / "builds" / f"{key}.json"
    with layers.exclusively(f"build-{key}"):
        last = _LastBuild()
        with suppress(OSError, ValueError):
            last = _LastBuild.model_validate_json(record.read_bytes())
        before = _stamps(project.folder, recipe.local_patterns)
        ours = [name for name, stamp in before.items() if last.made.get(name) == stamp]
        is_complete = all(_stamps(project.folder, [pattern]) for pattern in recipe.local_patterns)
        if is_complete and (not ours or last.inputs == _inputs(project, recipe, ours)):
            why = "the project has not changed" if ours else "its files were built by other means"
            _logger.debug("Not building %s: %s", framework, why)
            return

        # An old file must not be tested if the build fails, or gives the new one another name.
        for name in ours:
            Path(name).unlink()
        inputs = ""
        try:
            _build_in_a_copy(
                layers, project, framework, recipe, _version_to_build_with(layers, project, cell, recipe)
            )
            inputs = _inputs(project, recipe, _made_since(before, project, recipe))
        finally:  # What a failed build leaves is ours too, and so is replaced by the next one.
            last = _LastBuild(inputs=inputs, made=_made_since(before, project, recipe))
            write_atomically(record, last.model_dump_json().encode())


def _version_to_build_with(layers: LayerStore, project: Project, cell: Cell, recipe: Recipe) -> str:
    version = cell.runtime.version_in(cell.axes)
    if version != SYSTEM:
        return version
    return host_version(layers, machine_stack(layers, cell.axes, project.folder, cell.mask, recipe.apt), cell)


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


def _made_since(before: _Stamps, project: Project, recipe: Recipe) -> _Stamps:
    now = _stamps(project.folder, recipe.local_patterns)
    return {name: stamp for name, stamp in now.items() if before.get(name) != stamp}


def _inputs(project: Project, recipe: Recipe, made: Collection[str]) -> str:
    folder = Path(os.path.normpath(project.folder))
    files = project_files(folder, folder / project.document.path.name, is_limited=False)
    return digest([recipe.build, files_digest(folder, [file for file in files if str(file) not in made])])


def _run_commands(layers: LayerStore, folder: Path, framework: str, recipe: Recipe, version: str) -> None:
    with layers.progress.building(f"{framework} from its sources"):
        errand = uncached_build(layers)
        env = {**os.environ, **recipe.runtime.build_environment(layers, errand, version)}
        for command in recipe.build:
            log, failure = errand.scratch / "build.log", f"cannot build {framework}: `{shlex.join(command)}`"
            try:
                with log.open("wb") as stream:
                    status = layers.workspace.run(command, stream, TOOL_TIMEOUT, env, folder)
            except TimeoutError:
                raise CellError(f"{failure} took over {TOOL_TIMEOUT} s; run it yourself first") from None
            except OSError as error:
                raise CellError(f"{failure} did not start: {error.strerror}") from None
            if status:
                lines = log.read_text(errors="replace").rstrip().splitlines()[-_LINES_SHOWN:]
                advice = "Correct the recipe's `build`, or build the files yourself. Its output ended with:"
                raise CellError("\n".join([f"{failure} exited with {status}. {advice}", *lines]))
