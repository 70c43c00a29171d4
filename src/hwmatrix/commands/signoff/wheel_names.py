"""Tells from the names of files whether a cell might have installed one that was not there at its run."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

_LINUX_MACHINE = re.compile(r"(?:manylinux(?:_\d+_\d+|\d+)|(musl)linux_\d+_\d+|linux)_(.+)")


def is_wheel_name(name: str) -> bool:
    try:
        parse_wheel_filename(name)
    except InvalidWheelFilename:
        return False
    return True


def could_be_installed(name: str, installed: Sequence[str]) -> bool:
    """Whether a new file might join or replace the installed ones. In doubt, it might.

    An sdist cannot. Nor can a wheel for Windows or macOS, or the tested version's wheel for another
    interpreter or machine.
    """
    if not is_wheel_name(name):
        suffixes = {".whl", ".jar", *(PurePosixPath(other).suffix for other in installed)}
        return PurePosixPath(name).suffix in suffixes
    project, version, _, tags = parse_wheel_filename(name)
    usable = [tag for tag in tags if tag.platform == "any" or _LINUX_MACHINE.fullmatch(tag.platform)]
    others = [parse_wheel_filename(other) for other in installed if is_wheel_name(other)]
    siblings = [tag for other in others if other[:2] == (project, version) for tag in other[3]]
    if not siblings:
        return bool(usable)
    return any(_serve_the_same_cell(tag, sibling) for tag in usable for sibling in siblings)


def _serve_the_same_cell(one: Tag, other: Tag) -> bool:
    same_interpreter = one.abi == other.abi or not {one.abi, other.abi}.isdisjoint({"none", "abi3"})
    machines = [found.groups() for tag in (one, other) if (found := _LINUX_MACHINE.fullmatch(tag.platform))]
    return same_interpreter and len(set(machines)) <= 1
