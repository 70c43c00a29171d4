"""Decides which of the user's files a suite finds in its cell, and where.

There are two layouts. A suite with a project runs in a copy of the project's folder. One without runs in a
copy of the scenario's folder, to which each of its paths is added under its last name.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hwmatrix.base.files import IGNORED_NAMES
from hwmatrix.config.project_files import ProjectTooLargeError, files_digest, project_files
from hwmatrix.config.scenario import Suite
from hwmatrix.runtimes.runtime import SuiteRunner

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SuiteLayout:
    suite: Suite
    runner: SuiteRunner
    scenario_folder: Path
    matrix: Path
    project: Path | None
    """The folder that is copied to be the top of the suite's files."""

    @classmethod
    def of(cls, suite: Suite, runner: SuiteRunner, scenario_folder: Path, matrix: Path) -> "SuiteLayout":
        project = None
        if suite.project:
            project = _follow(scenario_folder, suite.project)
        elif suite.project is None and runner.settings_files and _fits_both(suite, scenario_folder, matrix):
            project = matrix.parent
        return cls(suite, runner, scenario_folder, matrix, project)

    @property
    def is_implied(self) -> bool:
        """Whether the suite has a project although its scenario names none."""
        return bool(self.project and not self.suite.project)

    @property
    def working_folder(self) -> Path | None:
        """The folder of the project in which the runner starts."""
        written = self.suite.working_folder
        return _follow(self.scenario_folder, written) if written else self.project

    def on_host(self, written: str) -> Path:
        return _follow(self.scenario_folder, written)

    def name_in_cell(self, path: Path) -> str:
        """Return where a path of the host is in the cell, relative to the top of the suite's files."""
        return os.path.relpath(path, self.project) if self.project else path.name

    @property
    def whole_paths(self) -> dict[str, Path]:
        """Return the files and folders that are copied with all that they hold, by their name in the cell."""
        found = map(self.on_host, [*self.suite.paths, *self.suite.files])
        frames = (self.project, self.working_folder)
        return {self.name_in_cell(path): path for path in found if path not in frames}

    def other_files(self) -> list[Path]:
        """List the rest of the project's files that the suite can see."""
        if not self.project:
            return []
        try:
            files = project_files(self.project, self.matrix, self.suite.leave_out)
        except ProjectTooLargeError as error:
            if not self.is_implied:
                raise
            _logger.debug("The suite gets only its own paths: %s", error)
            return []
        whole = tuple(f"{path}/" for path in self.whole_paths.values())
        return [file for file in files if not f"{file}/".startswith(whole)]

    def other_digests(self) -> dict[Path, str | None]:
        """Take a digest of the other files, one for each file or folder at the top of the project.

        A settings file that does not exist has None, since adding it would change the suite.
        """
        if not (self.project and self.working_folder):
            return {}
        groups: dict[Path, list[Path]] = defaultdict(list)
        for file in self.other_files():
            groups[self.project / file.relative_to(self.project).parts[0]].append(file)
        settings = (self.working_folder / name for name in self.runner.settings_files)
        absent: dict[Path, str | None] = dict.fromkeys(path for path in settings if not path.exists())
        return absent | {top: files_digest(self.project, files) for top, files in groups.items()}

    def mistake(self) -> tuple[Sequence[str | int], str] | None:
        """Return the place within `suite` and the text of the first mistake in its paths, if there is one."""
        if not self.suite.project:
            for key in ("working_folder", "leave_out"):
                if getattr(self.suite, key):
                    return [key], f"`{key}` needs `project`, the project's folder, such as `project: ../..`"
        if not self.project:
            return self._mistake_without_project()
        if not self.project.is_dir():
            return ["project"], f"{self.project} is not a folder; the path starts at the scenario's folder"
        places: list[tuple[Sequence[str | int], str]] = [
            ([key, index], written)
            for key in ("paths", "files")
            for index, written in enumerate(getattr(self.suite, key))
        ]
        places += [(["working_folder"], self.suite.working_folder)] if self.suite.working_folder else []
        for place, written in places:
            if not self.on_host(written).is_relative_to(self.project):
                return place, f"'{written}' is outside the suite's project, {self.project}"
        return None

    def _mistake_without_project(self) -> tuple[Sequence[str | int], str] | None:
        if len(self.whole_paths) < len([*self.suite.paths, *self.suite.files]):
            return ["paths"], "two of these paths end in the same name"
        if any(self.matrix.is_relative_to(path) for path in self.whole_paths.values()):
            return ["paths"], "name the folder of the tests, not the whole project; or add `project: ../..`"
        return None


def _follow(scenario_folder: Path, written: str) -> Path:
    return Path(os.path.normpath(scenario_folder / written))


def _fits_both(suite: Suite, scenario_folder: Path, matrix: Path) -> bool:
    """Say whether the project's layout would only add files to what the suite has in the other layout.

    That is so if it names only folders beside the matrix file, and the scenario brings no file of its own.
    """
    paths = [_follow(scenario_folder, written) for written in [*suite.paths, *suite.files]]
    own_files = {path.name for path in scenario_folder.iterdir()} - {"scenario.yaml", *IGNORED_NAMES}
    return not own_files and all(path.parent == matrix.parent and not path.is_file() for path in paths)
