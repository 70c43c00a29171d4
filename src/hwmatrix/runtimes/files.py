"""The `files` source: the user's own programs, libraries, data and models, beside any runtime.

They keep their paths from the matrix file's folder, so a program still finds `$ORIGIN/../lib`.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import ClassVar, NamedTuple

from hwmatrix.base.document import OneOrMany
from hwmatrix.base.files import file_hash, files_under, tree_hash
from hwmatrix.binaries.native_kinds import ELF_MAGIC
from hwmatrix.errors import CellError
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build, require_unchanged
from hwmatrix.layers.fetch.local import find_matches, relative_path
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.source import PathPattern, Request, Source, Target

_FOLDER = "files"
_MAX_MATCHES = 2000
_PROGRAM_STARTS = (ELF_MAGIC, b"#!")


class _Match(NamedTuple):
    path: str
    """Relative to the folder of the matrix file."""
    sha256: str
    is_executable: bool


class Files(Source, frozen=True):
    selects_runtime: ClassVar[bool] = False

    files: OneOrMany[PathPattern] = []

    def local_patterns(self) -> list[str]:
        return self.files

    def may_provide(self, word: str) -> bool:
        return False

    def input_paths(self, folder: Path) -> list[Path]:
        """List the folders among its matches. Single files are artifacts, as wheels are."""
        with suppress(CellError):
            return [path for path in self._matches(folder) if path.is_dir()]
        return []

    def request(self, layers: LayerStore, target: Target) -> Request:
        def describe() -> dict[Path, _Match]:
            return {
                path: _Match(relative_path(target.folder, path), _hash(path), os.access(path, os.X_OK))
                for path in self._matches(target.folder)
            }

        matches = layers.once((Files, target.folder, *self.files), describe)

        def fill(build: Build) -> None:
            for source, match in matches.items():
                _add(build, source, match)
            if matches:
                build.manifest.env["HWMATRIX_FILES"] = f"{paths.FRAMEWORK}/{_FOLDER}"

        return Request(fill, local=list(matches.values()))

    def _matches(self, folder: Path) -> list[Path]:
        found: dict[Path, None] = {}
        for pattern in self.files:
            matches = [Path(os.path.normpath(path)) for path in find_matches(folder, pattern)]
            # `**` matches the files in a folder as well as the folder.
            matches = [path for path in matches if path.is_file() or "**" not in pattern]
            if not any(path.is_file() or any(files_under(path)) for path in matches):
                raise CellError(f"no file matches '{pattern}' in {folder}; build it first")
            if any(folder.is_relative_to(path) for path in matches):
                raise CellError(f"'{pattern}' is the whole project; name the files and folders to test")
            found |= dict.fromkeys(matches)
        if len(found) > _MAX_MATCHES:
            raise CellError(
                f"`files` matches {len(found):,} files, past the limit of {_MAX_MATCHES:,};"
                " name their folder instead, which counts as one"
            )
        return list(found)


def own_files(layer: Layer) -> Iterator[tuple[str, Path]]:
    """Yield the name that each match of `files` has in `resolved`, with its place in the layer."""
    for name, package in layer.manifest.packages.items():
        if (place := layer.files / _place(package.path or name)).exists():
            yield name, place


def _hash(path: Path) -> str:
    return tree_hash(path) if path.is_dir() else file_hash(path)


def _place(path: str) -> PurePosixPath:
    """Return where a match goes in the layer. `..` becomes `__`, so that none leads out of it."""
    return PurePosixPath(_FOLDER, *("__" if part == ".." else part for part in PurePosixPath(path).parts))


def _add(build: Build, source: Path, match: _Match) -> None:
    copy, is_folder = build.files / _place(match.path), source.is_dir()
    copies = (
        {file: copy / file.relative_to(source) for file in files_under(source)}
        if is_folder
        else {source: copy}
    )
    for original, file in copies.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, file)
        file.chmod(0o755 if original.stat().st_mode & 0o100 else 0o644)
    # Programs are made executable in the copy, so a folder is hashed at its source.
    require_unchanged(source, match.sha256, _hash(source if is_folder else copy))

    _search_in(build, copy if is_folder else copy.parent)
    for file in copies.values():
        with file.open("rb") as stream:
            if stream.read(4).startswith(_PROGRAM_STARTS):
                file.chmod(0o755)  # An archive from a CI job often loses the permission.
                _search_in(build, file.parent)

    name = match.path if is_folder or source.name in build.manifest.packages else source.name
    if name in build.manifest.packages or is_folder:
        name = f"./{match.path}"
    if is_folder:
        build.record(name, "local", match.sha256)
    else:
        build.record(name, "local", match.sha256, source.name, match.path)
    build.manifest.local.append(name)


def _search_in(build: Build, folder: Path) -> None:
    """Put a folder of the layer on PATH and on the library path."""
    in_cell = f"{paths.FRAMEWORK}/{folder.relative_to(build.files)}"
    if ":" in in_cell:
        raise CellError(f"the folder {folder.name} cannot be on PATH, since its path has a ':'; rename it")
    for search_path in (build.manifest.program_path, build.manifest.library_path):
        if in_cell not in search_path:
            search_path.append(in_cell)
