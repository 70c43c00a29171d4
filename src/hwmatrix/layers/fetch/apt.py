"""Adds the packages of a recipe's `apt` to a Debian system."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hwmatrix.base.files import file_hash
from hwmatrix.errors import CellError, NotPublishedError, UnavailableError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build, ToolError
from hwmatrix.layers.fetch.debian import unpack_packages
from hwmatrix.layers.root_paths import entry, inside, vacate

_ENTRY = re.compile(r"([a-z0-9][a-z0-9.+-]*[a-z0-9+])(?:=([0-9][A-Za-z0-9.+:~-]*))?")
_NO_SUCH_PACKAGE = re.compile(r"Unable to locate package (\S+)|Package '(\S+)' has no installation candidate")
_NO_SUCH_VERSION = re.compile(r"Version '(\S+)' for '(\S+)' was not found")
_UPGRADE = "`hwmatrix lock --upgrade` takes today's versions, or set HWMATRIX_DEBIAN_MIRROR to a snapshot"


class _Deb(NamedTuple):
    file: Path
    name: str
    version: str
    provides: list[str]
    """The other names under which apt installs it."""


def parse_apt_entry(text: str) -> tuple[str, str | None]:
    """Return the name of a package, and its version if one is given."""
    if not (found := _ENTRY.fullmatch(text)):
        raise ValueError(f"'{text}' is not one Debian package; write it like libgomp1 or libgomp1=14.2.0-19")
    return found[1], found[2]


def unpack_with_added(
    build: Build, suite: str, arch: Arch, base: Sequence[str], added: Sequence[str]
) -> list[Path]:
    """Unpack a system, and record the packages that it has only because of `added`. Return all .deb files."""
    if not shutil.which("mmdebstrap"):
        raise UnavailableError("`apt` needs mmdebstrap; install the package `mmdebstrap`")
    try:
        asked = dict(map(parse_apt_entry, added))
    except ValueError as error:  # The value of an axis was filled in.
        raise CellError(str(error)) from None
    plan = build.scratch / "base.txt"
    simulate = f'APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get --simulate install {shlex.join(base)}'
    hook = f"--extract-hook={simulate} > {shlex.quote(str(plan))}"
    locked = build.pins("apt")
    wanted = [entry for entry in added if "=" in entry or entry not in locked]
    wanted += [f"{name}={version}" for name, version in locked.items()]
    try:
        files = unpack_packages(build, suite, arch, [*base, *wanted], build.files, [hook])
    except CellError as error:
        raise _explained(error, build, suite, arch) from None

    in_base = set(re.findall(r"(?m)^Inst ([^\s:]+)", plan.read_text()))
    debs = [_describe(build, file) for file in files]
    # apt takes an unknown name that has a dot or a plus sign for a pattern.
    if unknown := asked.keys() - {name for deb in debs for name in (deb.name, *deb.provides)}:
        raise _no_such_package(min(unknown), suite, arch)
    debs = [deb for deb in debs if deb.name not in in_base or asked.keys() & {deb.name, *deb.provides}]
    for deb in debs:
        build.record(deb.name, deb.version, file_hash(deb.file), deb.file.name)
        build.manifest.pins[f"apt:{deb.name}"] = deb.version
    _link_alternatives(build, debs)
    return files


def _explained(error: CellError, build: Build, suite: str, arch: Arch) -> CellError:
    said = build.last_output()
    if found := _NO_SUCH_VERSION.search(said):
        problem = (
            f"Debian's mirror has no version {found[1]} of {found[2]}, and it drops those that are updated"
        )
        return CellError(f"{problem}; {_UPGRADE}") if build.locked else NotPublishedError(problem)
    if isinstance(error, ToolError) and "apt-get update" in str(error):
        return error
    if found := _NO_SUCH_PACKAGE.search(said):
        return _no_such_package(found[1] or found[2], suite, arch)
    if unmet := re.search(r"unmet dependencies:\n((?: .*\n)+)", said):
        problem = f"apt cannot install these packages together: {' '.join(unmet[1].split())}"
        return CellError(f"{problem}; {_UPGRADE}" if build.locked else problem)
    return error


def _no_such_package(name: str, suite: str, arch: Arch) -> CellError:
    return NotPublishedError(f"Debian {suite} has no package named {name} for {arch}")


def _describe(build: Build, file: Path) -> _Deb:
    command = ["dpkg-deb", "--show", "--showformat=${Package}\\n${Version}\\n${Provides}", str(file)]
    name, version, provides = build.run("dpkg-deb", command).split("\n")[-3:]
    return _Deb(file, name, version, re.findall(r"(?:^|,)\s*([^\s,]+)", provides))


def _link_alternatives(build: Build, debs: Sequence[_Deb]) -> None:
    """Make the links that the packages' install scripts would, such as libblas.so.3. No script is run."""
    offers: list[tuple[int, str, str]] = []
    for deb in debs:
        control = build.scratch / "control" / deb.name
        control.parent.mkdir(exist_ok=True)
        build.run("dpkg-deb", ["dpkg-deb", "--control", deb.file, control])
        if (control / "postinst").is_file():
            offers += _alternatives((control / "postinst").read_text(errors="replace"))
    offers += _java_alternatives(build.files)
    for _, link, target in sorted(offers):  # The highest priority comes last, and stays.
        place = entry(build.files, link)
        if inside(build.files, target).exists() and (place.is_symlink() or not place.exists()):
            relative = os.path.relpath(entry(build.files, target), place.parent)
            vacate(build.files, link).symlink_to(relative)


def _java_alternatives(root: Path) -> Iterator[tuple[int, str, str]]:
    """Yield the programs of each JDK. Its script makes their links in a loop, so read its own list."""
    for listing in inside(root, "/usr/lib/jvm").glob(".*.jinfo"):
        text = inside(root, f"/usr/lib/jvm/{listing.name}").read_text(errors="replace")
        priority = re.search(r"(?m)^priority=(\d+)", text)
        for name, target in re.findall(r"(?m)^\w+ (\w+) (/\S+)$", text):
            yield int(priority[1]) if priority else 0, f"/usr/bin/{name}", target


def _alternatives(script: str) -> Iterator[tuple[int, str, str]]:
    """Yield the priority, link and target of each alternative that a script spells out."""
    text = re.sub(r"[\"']", "", script.replace("\\\n", " "))
    pair = r"\s+(/[^\s$]+)\s+\S+\s+(/[^\s$]+)"
    for found in re.finditer(rf"(?m)^[^#\n]*update-alternatives.*?--install{pair}[ \t]+(-?\d+)(.*)", text):
        for link, target in [found.group(1, 2), *re.findall(f"--slave{pair}", found[4])]:
            yield int(found[3]), link, target
