"""Finds which of a package's native files its cells loaded, and scans the others."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from io import BufferedIOBase
from typing import IO, NamedTuple, Self, cast

from pydantic import BaseModel, Field

from hwmatrix.binaries import elf
from hwmatrix.binaries.cpu_variants import is_cpu_variant
from hwmatrix.commands.ad_hoc.cpu_features import oldest_first
from hwmatrix.commands.ad_hoc.harness import passed
from hwmatrix.commands.ad_hoc.own_code import own_native_code
from hwmatrix.commands.ad_hoc.packages import PreparedPackage
from hwmatrix.commands.scan.library import Library, read_headers, read_library, version_key
from hwmatrix.commands.scan.needs import needs_of, newest
from hwmatrix.results import CellResult

MAX_SCANNED_CODE = 64 << 20
"""How many bytes of machine code are scanned for one package. Decoding takes about a second for 3 MiB."""


class UnloadedFile(BaseModel):
    """What `scan` finds in a file that no cell is known to have loaded."""

    path: str
    scanned: bool
    requires: list[str] = []
    """The features that its load-time code always uses. It is empty for a file that is named for a CPU."""
    contains: list[str] = []
    """The features of all its instructions, which may run only after a test of the CPU."""


class NativeFiles(BaseModel):
    """How much of a package's native code was exercised, and what that code needs of the system."""

    recorded: bool = False
    """Whether any cell passed. What the others loaded does not count."""
    loaded: list[str] = []
    not_loaded: list[UnloadedFile] = []
    own_code_ran: bool = True
    """It is False if what was loaded belongs to its dependencies, and none of its own native files."""
    only_for: list[str] = []
    """The platforms that it has native files for, if it has none for the cell's."""
    glibc: str | None = None
    glibcxx: str | None = None
    floor_set_by: dict[str, str] = {}
    """For a symbol version such as GLIBC_2.23, the first file that needs it."""
    libraries: list[Library] = Field([], exclude=True)
    """The headers of each file, and for one that was scanned, what its code needs too."""

    @property
    def total(self) -> int:
        return len(self.loaded) + len(self.not_loaded)

    @property
    def none_ran(self) -> bool:
        """Whether there is native code, and nothing shows that any of it was loaded."""
        return not self.own_code_ran or (bool(self.not_loaded or self.only_for) and not self.loaded)

    @property
    def floor(self) -> list[str]:
        """The symbol versions that the system must have, such as GLIBC_2.23."""
        versions = {"GLIBC": self.glibc, "GLIBCXX": self.glibcxx}
        return [f"{family}_{version}" for family, version in versions.items() if version]

    @classmethod
    def of_all(cls, parts: Sequence[Self]) -> Self:
        """Join the findings for the files of a release."""
        joined = cls(
            recorded=all(part.recorded for part in parts),
            own_code_ran=all(part.own_code_ran for part in parts),
            loaded=list(dict.fromkeys(path for part in parts for path in part.loaded)),
            libraries=[library for part in parts for library in part.libraries],
            only_for=sorted({platform for part in parts for platform in part.only_for}),
            glibc=newest(part.glibc for part in parts),
            glibcxx=newest(part.glibcxx for part in parts),
        )
        for file in (file for part in parts for file in part.not_loaded):
            joined.not_loaded += [file] * (file not in joined.not_loaded)
        setters = {name: path for part in reversed(parts) for name, path in part.floor_set_by.items()}
        joined.floor_set_by = {name: setters[name] for name in joined.floor}
        return joined


class _File(NamedTuple):
    headers: Library
    sha256: str
    code_bytes: int


def survey(prepared: PreparedPackage, cells: Sequence[CellResult]) -> NativeFiles:
    """Hold the package's files against what the passing cells loaded. If none passed, scan no code."""
    files, other_platforms = _read_files(prepared)
    passing = list(filter(passed, cells))
    hashes = {file.sha256 for cell in passing for file in cell.loaded or () if file.package}
    # A wheel cannot hold links, so libfoo.so and libfoo.so.1 are often two copies of one library.
    rest = {path: file for path, file in files.items() if file.sha256 not in hashes}
    scanned = _scan(prepared, rest) if passing else {}
    found = NativeFiles(
        recorded=bool(passing),
        own_code_ran=not (hashes and own_native_code(passing, prepared.installed.package.name).none_ran),
        libraries=[
            scanned.get(file.sha256, file.headers).model_copy(update={"path": path})
            for path, file in files.items()
        ],
        only_for=[] if files else other_platforms,
        loaded=[path for path in files if path not in rest],
        not_loaded=[_unloaded(path, scanned.get(file.sha256), files) for path, file in rest.items()],
    )
    if libraries := [file.headers for file in files.values()]:
        needs = needs_of(libraries, libraries)
        found.glibc, found.glibcxx = needs.glibc, needs.glibcxx
        found.floor_set_by = {name: _first_to_need(name, libraries) for name in found.floor}
    return found


def _hash(stream: IO[bytes]) -> str:
    stream.seek(0)
    return hashlib.file_digest(cast(BufferedIOBase, stream), "sha256").hexdigest()


def _read_files(prepared: PreparedPackage) -> tuple[dict[str, _File], list[str]]:
    """Return the package's ELF files that are for the cell's platform, and the platforms of the others."""
    installed, platform = prepared.installed, prepared.platform
    on_linux = with_glibc, with_musl = f"linux-{platform.arch}", f"linux-musl-{platform.arch}"
    wanted = with_glibc if platform.system.glibc else with_musl
    files, others = {}, set()
    for path, stream in installed.package.support.native_files(installed):
        try:
            binary = elf.Elf(stream)
            headers, code_bytes = read_headers(binary, path), sum(size for _, size in binary.code)
        except elf.DAMAGE:
            damaged = Library(path=path, arch=platform.arch.name, platform=wanted)
            files[path] = _File(damaged, _hash(stream), 0)
            continue
        suits_either_libc = not headers.needed and headers.platform in on_linux
        if binary.is_loadable and (headers.platform == wanted or suits_either_libc):
            files[path] = _File(headers, _hash(stream), code_bytes)
        elif headers.needed:  # Firmware and GPU code are ELF files too, but need no library.
            others.add(headers.platform)
    return files, sorted(others)


def _scan(prepared: PreparedPackage, files: dict[str, _File]) -> dict[str, Library]:
    """Scan files, the smallest first, up to the limit. The findings are keyed by each file's hash."""
    sizes, chosen, total = {file.sha256: file.code_bytes for file in files.values()}, set(), 0
    for sha256 in sorted(sizes, key=sizes.__getitem__):
        if (total := total + sizes[sha256]) <= MAX_SCANNED_CODE:
            chosen.add(sha256)
    once, scanned = prepared.template.harness.layers.once, {}
    installed = prepared.installed
    for path, stream in installed.package.support.native_files(installed) if chosen else ():
        if path in files and (sha256 := files[path].sha256) in chosen:
            with suppress(*elf.DAMAGE):
                scanned[sha256] = once(("scan", sha256), partial(read_library, elf.Elf(stream), path))
    return scanned


def _unloaded(path: str, library: Library | None, all_paths: Iterable[str]) -> UnloadedFile:
    if library is None:
        return UnloadedFile(path=path, scanned=False)
    always = [] if is_cpu_variant(path, all_paths) else [use.feature for use in library.at_load]
    return UnloadedFile(
        path=path, scanned=True, requires=oldest_first(always), contains=oldest_first(library.present)
    )


def _first_to_need(name: str, libraries: Sequence[Library]) -> str:
    family = name.partition("_")[0]
    return max(libraries, key=lambda library: version_key(library.versions.get(family, "0"))).path
