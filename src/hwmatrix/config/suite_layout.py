"""Decides which of the user's files a suite finds in its cell, and where.

There are two layouts. A suite with a project runs in a copy of the project's folder. One without runs in a
copy of the scenario's folder, to which each of its paths is added under its last name.
"""

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hwmatrix.base.files import IGNORED_NAMES, tree_hash
from hwmatrix.config.project_files import files_digest, project_files
from hwmatrix.config.scenario import Suite
from hwmatrix.errors import CellError
from hwmatrix.layers.store import digest
from hwmatrix.runtimes.suite_runner import SuiteRunner


def copy_writable(source: Path, copy: Path) -> None:
    """Copy a file or a folder, and let its owner write to all of it. The checkout may be read-only."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns(*IGNORED_NAMES), dirs_exist_ok=True)
    else:
        shutil.copy(source, copy)
    for path in (copy, *copy.rglob("*")) if source.is_dir() else [copy]:
        path.chmod(path.stat().st_mode | 0o200)


@dataclass(frozen=True)
class SuiteLayout:
    suite: Suite
    runner: SuiteRunner
    scenario_folder: Path
    matrix: Path

    @property
    def project(self) -> Path | None:
        """The folder that is copied to be the top of the suite's files."""
        return self.on_host(self.suite.project) if self.suite.project and not self._says_false else None

    @property
    def top(self) -> Path:
        return self.project or self.scenario_folder

    @property
    def _says_false(self) -> bool:
        """Whether it has `project: false`. Such a file opens, so that its results can be signed off."""
        return self.suite.project.lower() == "false"

    @property
    def working_folder(self) -> Path | None:
        """The folder of the project in which the runner starts."""
        written = self.suite.working_folder
        return self.on_host(written) if written else self.project

    def on_host(self, written: str) -> Path:
        return Path(os.path.normpath(self.scenario_folder / written))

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
        files = project_files(self.project, self.matrix, self.suite.leave_out)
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

    def digest(self) -> str:
        """Hash all that `copy_to` copies."""
        rest = list(self.other_digests().values()) if self.project else tree_hash(self.scenario_folder)
        return digest([rest, {name: tree_hash(path) for name, path in self.whole_paths.items()}])

    def copy_to(self, folder: Path) -> None:
        """Fill a folder with the project's files or the scenario's, and add what the suite names."""
        if self.project:
            for file in self.other_files():
                copy_writable(file, folder / self.name_in_cell(file))
            (folder / self.name_in_cell(self.working_folder or self.project)).mkdir(
                parents=True, exist_ok=True
            )
        else:
            copy_writable(self.scenario_folder, folder)
        for name, path in self.whole_paths.items():
            if not path.exists():
                raise CellError(
                    f"the suite's {path} does not exist; build it first, or correct the path, which starts at"
                    " the scenario's folder: the tests beside the matrix file are ../../tests"
                )
            copy_writable(path, folder / name)

    def mistake(self) -> tuple[Sequence[str | int], str] | None:
        """Return the place within `suite` and the text of the first mistake in its paths, if there is one."""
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
        for key in ("working_folder", "leave_out"):
            if getattr(self.suite, key):
                return [key], f"`{key}` needs `project`, the project's folder, such as `project: ../..`"
        if len(self.whole_paths) < len([*self.suite.paths, *self.suite.files]):
            return ["paths"], "two of these paths end in the same name"
        if any(self.matrix.is_relative_to(path) for path in self.whole_paths.values()):
            return ["paths"], "name the folder of the tests, not the whole project; or add `project: ../..`"
        return None

    def reason_not_to_run(self) -> str | None:
        """Say what to change, if the suite would run without settings that its tests have on the host."""
        lost = [] if self.project else list(self._lost_settings())
        if not lost:
            return "`project` names a folder; remove `project: false`" if self._says_false else None
        names = dict.fromkeys(os.path.relpath(file, self.matrix.parent) for file in lost)
        held = [*(file.parent for file in lost), *(path.parent for path in self.whole_paths.values())]
        if self.matrix.is_relative_to(self._top_above(lost[0])):
            held.append(self.matrix.parent)
        folder = os.path.relpath(os.path.commonpath(held), self.scenario_folder)
        line = f"project: {folder if re.fullmatch(r'[A-Za-z0-9_./-]+', folder) else json.dumps(folder)}"
        change = "replace `project: false` with" if self._says_false else "under `suite`, add"
        return f"the tests would run without {' and '.join(names)}; {change} `{line}`"

    def _lost_settings(self) -> Iterator[Path]:
        """Yield the settings files above the tests that are not copied. A scenario's own tests have none."""
        copied = [self.scenario_folder, *self.whole_paths.values()]
        for tests in map(self.on_host, self.suite.paths):
            if not tests.is_relative_to(self.scenario_folder):
                top = self._top_above(tests)
                above = [folder for folder in tests.parents if folder.is_relative_to(top)]
                for file in self.runner.find_settings(above):
                    if not any(file.is_relative_to(path) for path in copied):
                        yield file

    def _top_above(self, path: Path) -> Path:
        """Return the top of a path's git checkout, or else the folder that holds it and the matrix."""
        checkouts = (folder for folder in path.parents if os.path.lexists(folder / ".git"))
        return next(checkouts, Path(os.path.commonpath([path, self.matrix])))
