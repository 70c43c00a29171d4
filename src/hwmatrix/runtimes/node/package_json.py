"""Reads a package.json, from a folder or from a tarball, and says which machines its package is for."""

import json
import re
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch

FILE = "package.json"
NAME = re.compile(r"(?:@[A-Za-z0-9][\w.-]*/[\w]|[A-Za-z0-9])[\w.-]*", re.ASCII)

About = Mapping[str, Any]
"""The content of a package.json, or a package's entry in a package-lock.json."""

_CPUS = {"x86_64": "x64", "aarch64": "arm64"}


class Platform(NamedTuple):
    """A machine, in the words of package.json."""

    os: str
    cpu: str
    libc: str

    @classmethod
    def of(cls, arch: Arch, libc: str) -> "Platform":
        return cls("linux", _CPUS.get(arch.name, arch.name), libc)

    def takes(self, about: About) -> bool:
        return all(_allows(about.get(key), value) for key, value in self._asdict().items())

    def __str__(self) -> str:
        return f"{self.os} {self.cpu} with {self.libc}"


def _allows(listed: object, value: str) -> bool:
    """Read a list such as `cpu`, in which `!` marks what a package is not for."""
    names = [str(each) for each in listed] if isinstance(listed, list) else [str(listed)] if listed else []
    wanted = [name for name in names if not name.startswith("!") and names != ["any"]]
    return f"!{value}" not in names and (not wanted or value in wanted)


def table(about: About, key: str) -> dict[str, Any]:
    """Return a section such as `scripts`. npm too passes over one that is no object."""
    return dict(found) if isinstance(found := about.get(key), dict) else {}


def read_json(file: Path) -> About:
    try:
        return _parse(file.read_bytes(), str(file))
    except OSError as error:
        raise CellError(f"cannot read {file}: {error.strerror}") from None


def read_tarball(file: Path) -> About:
    """Return the package.json of a file that `npm pack` made. It is sure to have a name and a version."""
    try:
        with tarfile.open(file) as tar:
            members = (each for each in tar if each.name.removeprefix("./").partition("/")[2] == FILE)
            member = next(filter(tarfile.TarInfo.isfile, members), None)
            stream = tar.extractfile(member) if member else None
            about = _parse(stream.read(), f"the {FILE} of {file.name}") if stream else {}
    except (OSError, EOFError, tarfile.TarError, zlib.error):
        raise CellError(f"{file.name} is damaged, or no tarball; make it again with `npm pack`") from None
    if not NAME.fullmatch(str(about.get("name", ""))) or not isinstance(about.get("version"), str):
        raise CellError(f"{file.name} has no {FILE} with a name and a version; make it with `npm pack`")
    return about


def _parse(content: bytes, what: str) -> About:
    try:
        about = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise CellError(f"{what} is not JSON: {error}") from None
    if not isinstance(about, dict):
        raise CellError(f"{what} is not a JSON object")
    return about
