"""Lists the files that make up a user's project, without what tools have left among them."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from hwmatrix.base.files import IGNORED_NAMES, file_hash
from hwmatrix.base.git import GIT_ERRORS, git
from hwmatrix.base.workspace import cache_folder
from hwmatrix.errors import CellError
from hwmatrix.layers.lock import lock_path
from hwmatrix.layers.origins import file_stamp
from hwmatrix.layers.store import digest

MAX_FILES, MAX_BYTES = 100_000, 2 << 30

_REPORT_FILE = re.compile(
    r"\.?((results|coverage)\.json|junit\.xml|index\.html|summary\.md|signoff\.(json|html|md)|support\.md)"
    r"(\.\w+)?"
)
_REPORT_SIGNATURE = re.compile(rb'"matrix_hash"\s*:|"decision"\s*:\s*"(NO-)?GO"')
_MADE_BY_TOOLS = re.compile(
    r"_?build|_skbuild|dist|wheelhouse|target|node_modules|htmlcov|nohup\.out|.*\.(egg-info|whl|swp)|.*~"
    r"|\.(tox|nox|eggs|gradle|m2|pixi|hg|svn|idea|hypothesis|benchmarks|cache|\w+_cache|coverage(\..*)?|env)"
)
_PACKAGE_MARKERS = ("__init__.*", "*.go", "mod.rs", "Cargo.toml")
"""A package may well be called `build`."""
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt", "etc/os-release")


def project_files(
    folder: Path, matrix: Path, leave_out: Sequence[str] = (), is_limited: bool = True
) -> list[Path]:
    """List a project's files in a fixed order. Links are followed.

    hwmatrix's own files are left out, and so is whatever matches a glob of `leave_out`. Apart from that,
    all that git tracks is listed. Other files are listed unless git ignores them or a tool made them.
    """
    own = {matrix, lock_path(matrix), matrix.parent / "scenarios"}
    walk = _Walk(folder, own, leave_out, *_ask_git(folder), cache_folder())
    files, size = [], 0
    for file in walk.files_under(folder, ()):
        files.append(file)
        size += file.stat().st_size
        if is_limited and (len(files) > MAX_FILES or size > MAX_BYTES):
            raise CellError(
                f"{folder} has more than {MAX_FILES:,} files or {MAX_BYTES >> 30} GiB, which is too much to"
                " copy into each cell; list what the tests do not need under the suite's `leave_out`"
            )
    return files


def untracked_files(folder: Path, matrix: Path) -> list[Path]:
    """List those of a project's files that git does not track. A submodule's files count as tracked."""
    tracked, _ = _ask_git(folder)
    return [
        file
        for file in project_files(folder, matrix, is_limited=False)
        if (name := file.relative_to(folder)).as_posix() not in tracked
        and not any(os.path.lexists(folder / parent / ".git") for parent in name.parents[:-1])
    ]


def files_digest(folder: Path, files: Sequence[Path]) -> str:
    """Hash the names, executable bits and contents of some files below a folder."""
    return digest([[os.path.relpath(file, folder), _fingerprint(file, *file_stamp(file))] for file in files])


@lru_cache(maxsize=MAX_FILES)
def _fingerprint(file: Path, *stamp: int) -> tuple[str, bool]:
    """Read a file once for all the cells of a run. A new stamp has it read again."""
    return file_hash(file), bool(file.stat().st_mode & 0o100)


@dataclass(frozen=True)
class _Walk:
    top: Path
    own: Collection[Path]
    leave_out: Sequence[str]
    tracked: Collection[str]
    """The files that git tracks and the folders that hold them, relative to `top`."""
    ignored: Collection[str]
    cache: Path

    def files_under(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        real = folder.resolve()
        if real == self.cache or any(each.is_relative_to(real) for each in above):
            return  # A link that leads back up would never end.
        holds_reports = _holds_reports(folder)
        for path in sorted(folder.iterdir()):
            if holds_reports and (path.name in ("cells", "signoffs") or _REPORT_FILE.fullmatch(path.name)):
                continue
            if not os.access(path, os.R_OK) or self._is_left_out(path):
                continue
            if path.is_dir():
                yield from self.files_under(path, (*above, real))
            elif path.is_file() and (above or not _is_own_output(path)):
                yield path

    def _is_left_out(self, path: Path) -> bool:
        name = path.relative_to(self.top).as_posix()
        if path.name in IGNORED_NAMES or path in self.own or (name == path.name and _is_paperwork(path)):
            return True
        if any(fnmatchcase(name, os.path.normpath(pattern)) for pattern in self.leave_out):
            return True
        if name in self.tracked:
            return False
        return (
            name in self.ignored or _is_made_by_a_tool(path) or fnmatchcase(f"/{name}", f"/{path.stem}.log")
        )


def _is_made_by_a_tool(path: Path) -> bool:
    if _MADE_BY_TOOLS.fullmatch(path.name):
        return not any(any(path.glob(each)) for each in _PACKAGE_MARKERS)
    return path.is_dir() and any(os.path.lexists(path / marker) for marker in _ENVIRONMENT_MARKERS)


def _is_paperwork(path: Path) -> bool:
    """Say whether a file at the top of the project holds hwmatrix's waivers or nox sessions."""
    if fnmatchcase(path.name, "noxfile*.py"):
        return path.is_file() and b"hwmatrix.nox_sessions" in path.read_bytes()
    return fnmatchcase(path.name, "*waiver*.y*ml")


def _is_own_output(path: Path) -> bool:
    """Say whether this process prints to the file, as after `hwmatrix run > output.txt`."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _holds_reports(folder: Path) -> bool:
    """Recognise a folder that was given as --out, by its results or by the folders of its cells."""
    for name in ("results.json", "results.json.withdrawn", "signoff.json"):
        if os.access(folder / name, os.R_OK) and (folder / name).is_file():
            with (folder / name).open("rb") as stream:
                if _REPORT_SIGNATURE.search(stream.read(4096)):
                    return True
    return any(folder.glob("cells/*__*__*/"))


def _ask_git(folder: Path) -> tuple[set[str], set[str]]:
    """Return what git tracks and what it ignores. Both are empty if the project is not in git."""

    def listed(*options: str) -> set[str]:
        return {name.rstrip("/") for name in git(folder, "ls-files", "-z", *options).split("\0") if name}

    try:
        tracked = listed("--cached")
        if not tracked and not (folder / ".git").exists():
            return set(), set()  # It merely lies inside some repository, as an unpacked archive may.
        ignored = listed("--others", "--ignored", "--exclude-standard", "--directory")
    except GIT_ERRORS:
        return set(), set()
    folders = {os.path.dirname(name) for name in tracked}  # noqa: PTH120 - a Path for each file is slow
    return tracked | folders | {str(parent) for each in folders for parent in Path(each).parents}, ignored
