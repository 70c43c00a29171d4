"""Keeps the compiled classes among a suite's files from standing in for the user's own jars."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from hwmatrix.base.files import files_under
from hwmatrix.errors import CellError
from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.jvm.hidden_files import ALL_CODE
from hwmatrix.runtimes.jvm.jars import installed_jars

_USES_JUNIT = re.compile(rb"org/junit/|junit/framework/")
_NAME_CONSTANT = re.compile(rb"(?s)\x01\x00(.)(?=([\w$/]+))")
"""A name in the constant pool of a class: its tag, its length, and its text with perhaps some more."""


def give_way_to_own_jars(folders: Sequence[Path], framework: Layer, is_searched: bool) -> None:
    """Change these folders of a cell's class path, so that the jars' code comes from the jars alone.

    In a folder that JUnit searches for tests, a copy of a jar's class stays and gets the jar's bytes.
    """
    jars = dict(installed_jars(framework))
    own = [jar for name, jar in jars.items() if name in framework.manifest.local]
    for folder in filter(Path.is_dir, folders if own else ()):
        files = {file.relative_to(folder).as_posix(): file for file in files_under(folder)}
        code = {name: file for name, file in files.items() if ALL_CODE.fullmatch(name)}
        others = {name for name, file in code.items() if not _USES_JUNIT.search(file.read_bytes())}
        for jar in reversed(own):  # The first jar on the class path has the last word.
            with _opened(jar) as archive:
                for name in others & _members(jar):
                    code[name].unlink(missing_ok=True)
                    if is_searched:
                        code[name].write_bytes(archive.read(name))
        for name in {name for jar in own for name in _left_out(jar, others, has_tests=others != code.keys())}:
            if not any(name in _members(jar) for jar in jars.values()):
                code[name].unlink()


def _left_out(jar: Path, names: set[str], has_tests: bool) -> set[str]:
    """Pick those of a folder's files that belong in the jar, although it lacks them."""
    has_copies = any(name.endswith(".class") for name in names & _members(jar))
    if has_copies and not has_tests:  # The jar was packed from this folder.
        return names - _members(jar)
    owners = set(map(_owner, _members(jar)))
    related = {name for name in names - _members(jar) if has_copies or _owner(name) in owners}
    return related and related & _classes_used_by(jar)


def _owner(name: str) -> tuple[str, ...]:
    """Return the start of a class's package, such as `com/example`. Tests may fake the classes of others."""
    parts = name.split("/")[:-1]
    return tuple(parts[: 2 if parts[:1] in (["com"], ["org"], ["net"], ["io"]) else 1])


@cache
def _members(jar: Path) -> frozenset[str]:
    with _opened(jar) as archive:
        return frozenset(name for name in archive.namelist() if not name.endswith("-info.class"))


@cache
def _classes_used_by(jar: Path) -> frozenset[str]:
    with _opened(jar) as archive:
        classes = (archive.read(name) for name in _members(jar) if name.endswith(".class"))
        product = (content for content in classes if not _USES_JUNIT.search(content))
        found = {text[: size[0]] for content in product for size, text in _NAME_CONSTANT.findall(content)}
    return frozenset(f"{name.decode()}.class" for name in found)


@contextmanager
def _opened(jar: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(jar) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error):
        raise CellError(f"{jar.name} is damaged; build it again") from None
