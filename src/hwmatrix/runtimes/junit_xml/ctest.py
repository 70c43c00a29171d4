"""Makes a CMake build from the host usable in a cell. CTest's files name each program by its whole path."""

import os
import re
from pathlib import Path

from hwmatrix.layers import paths

_LIST_OF_TESTS = "CTestTestfile.cmake"
_FOLDER = re.compile(rb"(?m)^# (?:Source|Build) directory: (/.*?)\r?$")


def relocate_builds(top: Path) -> None:
    """Point each build among the suite's files, which a cell has at paths.WORKING_FOLDER, to its copy."""
    for parent, folders, files in os.walk(top):
        named = _FOLDER.findall(Path(parent, _LIST_OF_TESTS).read_bytes()) if _LIST_OF_TESTS in files else []
        if len(named) == 2:
            folders.clear()
            _relocate(Path(parent), f"{paths.WORKING_FOLDER}/{os.path.relpath(parent, top)}", *named)


def _relocate(copy: Path, in_cell: str, sources: bytes, build: bytes) -> None:
    places = {
        old: os.path.normpath(os.fsencode(in_cell) + b"/" + os.path.relpath(old, build))
        for old in sorted({sources, build}, key=len, reverse=True)
    }
    pattern = re.compile(rb"(?<![\w./-])(%b)(?![\w.-])" % b"|".join(map(re.escape, places)))
    for file in (*copy.rglob("*.cmake"), *copy.glob("DartConfiguration.tcl")):
        if file.is_file():
            file.write_bytes(pattern.sub(lambda found: places[found[1]], file.read_bytes()))
