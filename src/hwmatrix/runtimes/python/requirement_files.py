"""Reads the requirements that a project has written down: requirements files and dependency groups."""

import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dependency_groups import resolve
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hwmatrix.base.text import unknown_name
from hwmatrix.layers.fetch.local import relative_path
from hwmatrix.layers.fetch.uv_settings import absolute_location

_MAX_BYTES = 4 << 20
_MAX_DEPTH = 20
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)", re.DOTALL)
_LONG_NAMES = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"}
_LONG_NAMES |= {"-i": "--index-url", "-f": "--find-links"}
_REFERENCES = ("--requirement", "--constraint", "--group")
_LOCATIONS = ("--index-url", "--extra-index-url", "--find-links")
_WITHOUT_EFFECT = ("--only-binary", "--prefer-binary", "--require-hashes", "--use-feature")
_HASH = re.compile(r"\s+--hash[=\s]+(\w+):(\w+)")


@dataclass
class Listed:
    """What some entries of `pip` come to, once the files that they refer to have been read."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    wheels: list[str] = field(default_factory=list)
    """Paths and globs of local wheels. Each may end in extras."""
    projects: list[tuple[str | None, str]] = field(default_factory=list)
    """For each source folder such as `-e .[test]`, its project's name if it states one, and the extras."""
    hashes: dict[str, list[str]] = field(default_factory=dict)
    """The SHA-256 digests that are allowed, by package."""
    index_options: list[tuple[str, str]] = field(default_factory=list)
    allows_previews: bool = False
    files: list[Path] = field(default_factory=list)


def split_extras(entry: str) -> tuple[str, str]:
    """Split `dist/*.whl[a,b]` into the pattern and `[a,b]`. Brackets elsewhere are part of the glob."""
    found = re.fullmatch(r"(.*(?:\.whl|\*))\s*(\[[\w\s,.-]*\])", entry)
    return (found[1], found[2]) if found else (entry, "")


def parse_reference(entry: str) -> tuple[str, str] | None:
    """Return the long option and the value of an entry such as `-r FILE`, or None for any other entry."""
    found = _OPTION.fullmatch(entry.strip())
    option = _LONG_NAMES.get(found[1], found[1]) if found else None
    return (option, _unquoted(found[2])) if found and found[2] and option in _REFERENCES else None


class Reader:
    """Its methods raise ValueError, with the file and the line where there is one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.listed = Listed()

    def read(self, option: str, value: str) -> None:
        """Add what a result of `parse_reference` refers to."""
        if option == "--group":
            path, _, group = value.rpartition(":")
            self._read_group(self._folder / (path or "pyproject.toml"), group)
        else:
            self._read_file(self._folder, value, option == "--constraint", depth=0)

    def _read_group(self, path: Path, group: str) -> None:
        name, groups = self._name(path), self._read_toml(path).get("dependency-groups", {})
        if not isinstance(groups, dict):
            raise ValueError(f"{name}: `dependency-groups` must be a table")
        if canonicalize_name(group) not in map(canonicalize_name, groups):
            raise ValueError(f"{name}: {unknown_name('dependency group', group, groups)}")
        try:
            self.listed.requirements += resolve(groups, group)
        except (ValueError, TypeError, LookupError, RecursionError, ExceptionGroup) as error:
            raise ValueError(f"{name}: the dependency group '{group}' is not valid: {error}") from None

    def _read_file(self, parent: Path, written: str, is_constraint: bool, depth: int) -> None:
        if "://" in written:
            raise ValueError(f"{written} can change unseen; save it in the project, and name that file")
        if depth > _MAX_DEPTH:
            raise ValueError(f"requirements files include each other in a circle, or past {_MAX_DEPTH} deep")
        path = Path(os.path.normpath(parent / os.path.expanduser(written)))  # noqa: PTH111 - it never raises
        for number, line in _logical_lines(self._read_text(path)):
            try:
                self._read_line(line, path.parent, is_constraint, depth)
            except _PlacedError:
                raise
            except ValueError as error:
                raise _PlacedError(f"{self._name(path)}:{number}: {error}") from None

    def _read_line(self, line: str, parent: Path, is_constraint: bool, depth: int) -> None:
        found = _OPTION.fullmatch(line)
        option, value = (_LONG_NAMES.get(found[1], found[1]), _unquoted(found[2])) if found else ("", line)
        if option in ("--requirement", "--constraint"):
            self._read_file(parent, value, is_constraint or option == "--constraint", depth + 1)
        elif option in _LOCATIONS:
            base = parent if (parent / value).exists() else self._folder  # pip tries both, in this order.
            value = _with_variables(value)
            self.listed.index_options.append((option, absolute_location(value, base)))
        elif option in ("--no-index", "--trusted-host"):
            self.listed.index_options.append((option, value))
        elif option == "--pre":
            self.listed.allows_previews = True
        elif option in ("", "--editable"):
            self._add_requirement(value, is_constraint)
        elif option not in _WITHOUT_EFFECT:
            raise ValueError(f"hwmatrix cannot follow {option}; list the requirements in a file without it")

    def _add_requirement(self, line: str, is_constraint: bool) -> None:
        text = _HASH.sub("", line)
        if "://" not in text and split_extras(text)[0].endswith(".whl"):
            self.listed.wheels.append(text)
        elif folder := re.fullmatch(r"((?:file:)?[./][^\[;]*?)\s*(\[[^\]]*\])?", text):
            path = self._folder / folder[1].removeprefix("file:") / "pyproject.toml"
            name = self._read_toml(path).get("project", {}).get("name") if path.is_file() else None
            self.listed.projects.append((name, folder[2] or ""))
        else:
            try:
                name = canonicalize_name(Requirement(text).name)
            except InvalidRequirement:
                raise ValueError(f"'{text[:200]}' is not a requirement, like numpy==2.3.5") from None
            (self.listed.constraints if is_constraint else self.listed.requirements).append(text)
            if digests := [digest.lower() for kind, digest in _HASH.findall(line) if kind == "sha256"]:
                self.listed.hashes.setdefault(name, []).extend(digests)

    def _read_toml(self, path: Path) -> dict[str, Any]:
        try:
            return tomllib.loads(self._read_text(path))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ValueError(f"{self._name(path)} is not valid TOML: {error}") from None

    def _read_text(self, path: Path) -> str:
        self.listed.files.append(path)
        try:
            if path.stat().st_size > _MAX_BYTES:
                raise ValueError(f"{self._name(path)} is larger than the limit of {_MAX_BYTES >> 20} MiB")
            return path.read_text(encoding="utf-8-sig")
        except OSError as error:
            raise ValueError(f"cannot read {self._name(path)}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{self._name(path)}: {error.reason} at byte {error.start}; save it as UTF-8"
            ) from None

    def _name(self, path: Path) -> str:
        return relative_path(self._folder, path)


class _PlacedError(ValueError):
    """A mistake whose message already names its file and line."""


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that says something, joined with its continuations."""
    first, parts = 0, list[str]()
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        first = first if parts else number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield first, whole
            parts.clear()


def _unquoted(value: str) -> str:
    return " ".join(shlex.split(value)) if value.startswith(("'", '"')) else value.strip()


def _with_variables(url: str) -> str:
    """Replace each `${NAME}`, with which pip keeps passwords out of a requirements file."""
    return re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], found[0]), url)
