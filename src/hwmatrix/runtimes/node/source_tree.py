"""Turns the cell's copy of a project into one whose tests run the installed packages.

Tests reach their package by a relative path as often as by its name. So each shipped file takes the place
of its namesake among the sources, and no other native file stays.
"""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from hwmatrix.base.files import remove_tree
from hwmatrix.binaries.native_kinds import ELF_MAGIC
from hwmatrix.errors import CellError
from hwmatrix.layers import paths
from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.node.package_json import FILE, read_json
from hwmatrix.runtimes.node.tree import MODULES, installed_packages

_OF_TESTS = re.compile(r"(^|/)(tests?|__tests?__|spec)/|(^|[/._-])(test|spec)\.[cm]?[jt]sx?$")
_ENTRY_POINTS = ("main", "exports", "imports", "type", "bin")


def adapt_sources(top: Path, framework: Layer, kept: Collection[Path]) -> None:
    """`kept` are the files and folders that the suite names as its data."""
    folders: dict[str, Path] = {}
    for file in sorted(_files_under(top), key=lambda file: len(file.parts)):
        if any(map(file.is_relative_to, kept)):
            continue
        if file.name == FILE and MODULES not in file.relative_to(top).parts:
            with suppress(CellError):  # Tests have broken ones as data.
                folders.setdefault(str(read_json(file).get("name")), file.parent)
        elif _is_native(file):
            file.unlink()
    for package in installed_packages(framework):
        if package.is_named and (folder := folders.get(package.name)):
            _overlay(folder, framework, package.place)
            _link_modules(folder, framework, f"{package.place}/{MODULES}")
    _link_modules(top, framework, MODULES)


def _files_under(top: Path, left_out: str = "") -> Iterator[Path]:
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if (parent, name) != (str(top), left_out)]
        yield from (Path(parent, name) for name in names)


def _is_native(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(ELF_MAGIC)) == ELF_MAGIC


def _overlay(folder: Path, framework: Layer, place: str) -> None:
    """Copy a package over its sources. Its native files are links, so that they are loaded from the layer."""
    about = {key: value for key, value in read_json(folder / FILE).items() if key not in _ENTRY_POINTS}
    installed = framework.files / place
    for file in filter(Path.is_file, _files_under(installed, left_out=MODULES)):
        name = file.relative_to(installed).as_posix()
        copy, is_native = folder / name, _is_native(file)
        if _OF_TESTS.search(name) and copy.exists():
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        if is_native:
            copy.symlink_to(f"{paths.FRAMEWORK}/{place}/{name}")
        else:
            shutil.copyfile(file, copy)
            copy.chmod(file.stat().st_mode | 0o200)
    if not about.keys() <= (shipped := read_json(folder / FILE)).keys():  # Such as the settings of Jest.
        (folder / FILE).write_text(json.dumps({**about, **shipped}, indent=2), encoding="utf-8")


def _link_modules(folder: Path, framework: Layer, place: str) -> None:
    """Link each package into a node_modules that is writable, since tools keep their caches there."""
    modules = framework.files / place
    for entry in modules.iterdir() if modules.is_dir() else ():
        for name in (
            [f"{entry.name}/{each.name}" for each in entry.iterdir()]
            if entry.name[0] == "@"
            else [entry.name]
        ):
            link = folder / MODULES / name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():  # A link is there if the package has another version of its own.
                remove_tree(link) if link.is_dir() else link.unlink(missing_ok=True)
                link.symlink_to(f"{paths.FRAMEWORK}/{place}/{name}")
