"""Scans several files, or the files in a folder, as one release."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hwmatrix.binaries import elf
from hwmatrix.commands.scan.needs import combined, newest
from hwmatrix.commands.scan.package import Scan, read_file, summed_up
from hwmatrix.errors import InputError

_ARCHIVES = (".whl", ".jar", ".war")


def scan_paths(paths: Sequence[Path]) -> Scan:
    """Scan each archive by itself. Loose libraries are taken to be installed together."""
    if len(paths) == 1 and not paths[0].is_dir():
        return summed_up(read_file(paths[0], paths[0].name))
    names = {file.resolve(): name for path in paths for file, name in _files(path)}
    read = [read_file(file, name) for file, name in names.items()]
    loose = [each for each in read if [library.path for library in each.libraries] == [each.file]]
    scans = [summed_up(each) for each in read if each not in loose]
    if loose:
        libraries = [each.libraries[0] for each in loose]
        scans.append(summed_up(Scan(file=", ".join(each.file for each in loose), libraries=libraries)))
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
        raise InputError(f"{path} holds no wheel, jar or ELF library; build the release first")
    yield from ((file, file.relative_to(path).as_posix()) for file in found)


def _can_be_scanned(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix in _ARCHIVES or (stream.read(4) == elf.MAGIC and file.suffix != ".o")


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
        libraries=[library for scan in scans for library in scan.libraries],
        files=list(scans),
    )
