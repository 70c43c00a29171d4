"""Reads what wheels, jars and libraries need in order to load, one by one and as a release."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from hwmatrix.binaries import archive, elf, tar_archive
from hwmatrix.binaries.class_file import release_of_class_version
from hwmatrix.binaries.inventory import NativeFile, native_file
from hwmatrix.binaries.library import Library, platform_of_other
from hwmatrix.binaries.native_kinds import ELF_MAGIC
from hwmatrix.binaries.needs import (
    Needs,
    always_loaded,
    by_platform,
    combined,
    needs_of,
    page_size_names,
)
from hwmatrix.binaries.versions import newest, version_key
from hwmatrix.errors import InputError
from hwmatrix.gpus.code import GpuCode
from hwmatrix.runtimes.python.wheel_platform import LEGACY_PLATFORMS

_LEGACY_TAGS = {tag: f"2.{minor}" for minor, tag in LEGACY_PLATFORMS.items()}
_LIBSTDCXX_OF_GLIBC = {
    "2.5": "3.4.8",
    "2.12": "3.4.13",
    "2.17": "3.4.19",
    "2.24": "3.4.22",
    "2.27": "3.4.24",
    "2.28": "3.4.24",
    "2.31": "3.4.28",
    "2.34": "3.4.29",
    "2.35": "3.4.30",
    "2.39": "3.4.33",
}
"""The newest GLIBCXX that every distribution of that glibc has."""


class Scan(Needs):
    """The findings for one file, or for several. The inherited keys sum up all of its platforms."""

    version: Literal[1] = 1
    file: str
    tag_glibc: str | None = None
    class_version: int | None = None
    jdk: str | None = None
    problems: list[str] = []
    platforms: dict[str, Needs] = {}
    libraries: list[Library] = []
    files: list["Scan"] = []
    """The findings for each file, if there are several."""
    damaged: list[str] = Field([], exclude=True)
    """The paths of the members that could not be read."""

    @property
    def tags(self) -> str | None:
        """The tags in the name of a wheel, such as `cp312-cp312-manylinux_2_28_x86_64`."""
        return (
            "-".join(self.file.removesuffix(".whl").split("-")[-3:]) if self.file.endswith(".whl") else None
        )


def scan_paths(paths: Sequence[Path]) -> Scan:
    """Scan each archive by itself. Loose libraries are taken to be installed together."""
    if len(paths) == 1 and not paths[0].is_dir():
        return _summed_up(_read_file(paths[0], paths[0].name))
    names = {file.resolve(): name for path in paths for file, name in _files(path)}
    read = [_read_file(file, name) for file, name in names.items()]
    loose = [each for each in read if [library.path for library in each.libraries] == [each.file]]
    scans = [_summed_up(each) for each in read if each not in loose]
    if loose:
        libraries = [each.libraries[0] for each in loose]
        scans.append(_summed_up(Scan(file=", ".join(each.file for each in loose), libraries=libraries)))
    return _release(", ".join(path.resolve().name for path in paths), scans)


def _files(path: Path) -> Iterator[tuple[Path, str]]:
    """Yield a file itself, or the archives and ELF files in a folder, each with the name to show."""
    if not path.is_dir():
        yield path, path.name
        return
    try:
        found = [file for file in sorted(path.rglob("*")) if file.is_file() and _can_be_scanned(file)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    if not found:
        raise InputError(f"{path} holds no wheel, jar, npm tarball or ELF library; build the release first")
    yield from ((file, file.relative_to(path).as_posix()) for file in found)


def _can_be_scanned(file: Path) -> bool:
    return file.name.endswith((*archive.SUFFIXES, *archive.CONDA_SUFFIXES, archive.NPM_SUFFIX)) or (
        _head(file) == ELF_MAGIC and file.suffix != ".o"
    )


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(len(ELF_MAGIC))


def _release(name: str, scans: Sequence[Scan]) -> Scan:
    platforms = sorted({platform for scan in scans for platform in scan.platforms})
    return Scan(
        **dict(combined(scans)),
        file=name,
        tag_glibc=newest(scan.tag_glibc for scan in scans),
        class_version=max((scan.class_version for scan in scans if scan.class_version), default=None),
        jdk=newest(scan.jdk for scan in scans),
        problems=[f"{scan.file}: {problem}" for scan in scans for problem in scan.problems],
        platforms={
            platform: combined([scan.platforms[platform] for scan in scans if platform in scan.platforms])
            for platform in platforms
        },
        files=list(scans),
    )


def _read_file(path: Path, name: str) -> Scan:
    """Read the libraries and classes of a file, without summing them up."""
    scan = Scan(file=name)
    try:
        _read(path, scan)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    return scan


def _read(path: Path, scan: Scan) -> None:
    for file in native_file(path, scan.file):
        try:
            scan.libraries.append(file.scan())
        except elf.DAMAGE as error:
            raise InputError(f"{scan.file} is not a whole ELF file: {error}") from None
        return
    if scan.file.endswith(archive.CONDA_SUFFIXES):
        for name, content in tar_archive.elf_members(path):
            _add_member(NativeFile(name, content), scan)
        return
    if scan.file.endswith(archive.NPM_SUFFIX):
        for name, head, copy in tar_archive.members(path):
            if copy:
                _add_member(NativeFile(name, copy), scan)
            else:
                _note_other_platform(name, head, scan)
        return
    if not (_head(path).startswith(archive.ZIP_MAGIC) or scan.file.endswith(archive.SUFFIXES)):
        raise InputError(f"{scan.file} is not a wheel, a jar, an npm tarball or an ELF library")

    for member in archive.members(path, scan.file):
        if member.class_version:
            scan.class_version = max(member.class_version, scan.class_version or 0)
        elif member.is_elf:
            with member.unpacked() as content:
                _add_member(NativeFile(member.path, content), scan)
        else:
            _note_other_platform(member.path, member.head, scan)


def _note_other_platform(path: str, head: bytes, scan: Scan) -> None:
    if len(head) >= 8 and (platform := platform_of_other(path, head)):
        note = "It was not read: it is not an ELF file."
        scan.libraries.append(Library(path=path, arch="unknown", platform=platform, note=note))


def _add_member(file: NativeFile, scan: Scan) -> None:
    try:
        if file.elf.is_loadable:
            scan.libraries.append(file.scan())
    except elf.DAMAGE as error:
        scan.problems.append(f"{file.path} is not a whole ELF file: {error}")
        scan.damaged.append(file.path)


def _summed_up(read: Scan) -> Scan:
    """Work out the needs and the problems of what was read."""
    groups = by_platform(read.libraries)
    for libraries in groups.values():
        loaded = {library.path for library in always_loaded(libraries)}
        for library in libraries:
            if library.at_load and library.path not in loaded:
                library.note = "It is named for a CPU, so the package is taken to load it only where it fits."
    platforms = {platform: needs_of(libraries, read.libraries) for platform, libraries in groups.items()}
    for needs in platforms.values():
        if needs.gpu_libraries:
            needs.gpu_libraries += [GpuCode(path=path, trouble="it is damaged") for path in read.damaged]
    scan = read.model_copy(update=dict(combined(list(platforms.values()))))
    scan.platforms, scan.libraries = platforms, read.libraries
    scan.jdk = str(release_of_class_version(scan.class_version)) if scan.class_version else None
    scan.tag_glibc = _promised_glibc(scan.file)
    scan.problems = [*scan.problems, *_broken_promises(scan), *_loading_problems(scan)]
    return scan


def _loading_problems(scan: Scan) -> Iterator[str]:
    for library in scan.libraries:
        if library.gpu_code and library.gpu_code.trouble:
            yield f"The GPU code of {library.path} cannot be read: {library.gpu_code.trouble}."
        if library.executable_stack and re.match("linux-(?!musl)", library.platform):
            yield (
                f"{library.path} asks for an executable stack, so glibc 2.41 and later refuse to open it;"
                " link it with -Wl,-z,noexecstack."
            )
        if sizes := library.unfit_page_sizes():
            yield _alignment_problem(library, sizes)


def _alignment_problem(library: Library, sizes: Sequence[int]) -> str:
    problem = (
        f"{library.path} has segments that are not aligned for kernels with {page_size_names(sizes)} pages"
    )
    mappable = [size for size in sizes if size <= library.mappable_alignment]
    if mappable and library.platform.startswith("linux"):
        problem += f" (with {page_size_names(mappable)}, only glibc before 2.35 refuses it)"
    if library.linked_alignment >= sizes[-1]:
        return (
            f"{problem}; they were changed after linking, so repair it with a newer patchelf,"
            f" or give that --page-size {sizes[-1]}."
        )
    return f"{problem}; link it with -Wl,-z,max-page-size={sizes[-1]}."


def _promised_glibc(name: str) -> str | None:
    """Return the oldest glibc that one of a wheel's tags admits."""
    tags = name.removesuffix(".whl").rpartition("-")[2] if name.endswith(".whl") else ""
    promised = [f"{major}.{minor}" for major, minor in re.findall(r"manylinux_(\d+)_(\d+)_", tags)]
    promised += [glibc for tag, glibc in _LEGACY_TAGS.items() if f"{tag}_" in tags]
    return min(promised, key=version_key, default=None)


def _broken_promises(scan: Scan) -> Iterator[str]:
    if scan.libraries and scan.file.endswith("-any.whl"):
        yield "The wheel's tag says that it runs anywhere, but it holds native code."
    if not scan.tag_glibc:
        return
    promised = version_key(scan.tag_glibc)
    if scan.glibc and version_key(scan.glibc) > promised:
        yield f"It needs glibc {scan.glibc}, but the wheel's tag promises {scan.tag_glibc}."
    allowed = next(
        (cxx for glibc, cxx in _LIBSTDCXX_OF_GLIBC.items() if version_key(glibc) >= promised), None
    )
    if scan.glibcxx and allowed and version_key(scan.glibcxx) > version_key(allowed):
        yield f"It needs GLIBCXX_{scan.glibcxx}, but the wheel's tag allows only {allowed}."
