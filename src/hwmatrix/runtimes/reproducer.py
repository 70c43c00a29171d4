"""The `Reproducer` type: what a runtime or a test runner needs to know of a scenario."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hwmatrix.layers import paths


class SuiteFilter(NamedTuple):
    """The keys of a suite that choose among its tests."""

    classes: Sequence[str] = ()
    exclude_classes: Sequence[str] = ()
    tags: Sequence[str] = ()
    exclude_tags: Sequence[str] = ()


_NO_FILTER = SuiteFilter()


@dataclass(frozen=True)
class Reproducer:
    name: str
    folder: Path
    file: str | None
    """The file in `folder` that is run. It is None for a suite and for a plain command."""
    suite_paths: Sequence[str]
    """Where the tests are inside the cell. It is empty unless a suite names some."""
    suite_arguments: Sequence[str]
    memory_limit: int
    env: Mapping[str, str]
    working_folder: str = paths.WORKING_FOLDER
    """Where the command starts inside the cell."""
    suite_files: Sequence[str] = ()
    """Where the further files that the suite names are inside the cell."""
    suite_filter: SuiteFilter = _NO_FILTER
    has_project: bool = False
    """Whether the suite runs in a copy of the project, and not of the scenario's folder."""
    keeps_machine_folders: bool = False
    """Whether to ignore a build's own choice of temporary and home folder, which its users would not have."""
    suite_command: Sequence[str] = ()
    result_files: Sequence[str] = ()
    """Globs of the files that `suite_command` writes, as absolute paths in the cell."""
