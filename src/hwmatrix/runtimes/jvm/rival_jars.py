"""Tells a glob of different jars, such as lib/*.jar, from one that matches two builds of the same jar."""

import itertools
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

from hwmatrix.base.files import file_hash
from hwmatrix.errors import CellError
from hwmatrix.layers.fetch.local import find_local, relative_path

# The Shade plugin keeps the jar that it replaces under `original-`.
_JAR_NAME = re.compile(
    r"(?:original-)?(?P<artifact>.+?)"
    r"(?:-\d[\w.+]*(?:-(?:\d[\d.]*|(?:snapshot|rc|cr|m|alpha|beta)[\d.]*)\b)*(?:-(?P<classifier>.+))?)?",
    re.IGNORECASE,
)


class _JarName(NamedTuple):
    artifact: str
    classifier: str | None


def distinct_jars(folder: Path, pattern: str) -> list[Path]:
    """Return the jars of a pattern. Two builds of one jar are an error: one would hide the other."""
    jars = find_local(folder, pattern)
    names = {jar: _parse_name(jar) for jar in jars}
    pairs = (pair for pair in itertools.combinations(jars, 2) if _are_rivals(*pair, names))
    if rivals := sorted({relative_path(folder, jar) for pair in pairs for jar in pair}):
        raise CellError(
            f"'{pattern}' matches several builds of one jar, so it is unclear which to test:"
            f" {', '.join(rivals)}; narrow the pattern, or delete those that will not ship"
        )
    return jars


def _parse_name(jar: Path) -> _JarName:
    found = _JAR_NAME.fullmatch(jar.stem)
    return _JarName(found["artifact"], found["classifier"]) if found else _JarName(jar.stem, None)


def _are_rivals(one: Path, other: Path, names: dict[Path, _JarName]) -> bool:
    """Compare names and then contents, since unrelated jars can share a name or a few classes."""
    shorter, longer = sorted((names[one].artifact, names[other].artifact), key=len)
    if not f"{longer}-".startswith(f"{shorter}-"):
        return False
    fewer, more = sorted((_classes(one), _classes(other)), key=len)
    if shorter != longer:
        is_rival = bool(fewer) and fewer <= more
    elif names[one].classifier != names[other].classifier:
        is_rival = bool(fewer & more)
    else:
        is_rival = not fewer or bool(_packages(fewer) & _packages(more))
    return is_rival and file_hash(one) != file_hash(other)


def _classes(jar: Path) -> set[str]:
    try:
        with zipfile.ZipFile(jar) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        return set()
    return {name for name in names if name.endswith(".class") and not name.endswith("module-info.class")}


def _packages(classes: set[str]) -> set[str]:
    return {name.rpartition("/")[0] for name in classes}
