"""Lets `check` and `bisect` try a native executable."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hwmatrix.errors import InputError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import ARCHES
from hwmatrix.layers import paths
from hwmatrix.runtimes.files import own_files
from hwmatrix.runtimes.package import Installed, NamedPackage, PackageSupport, Program

if TYPE_CHECKING:
    from hwmatrix.binaries.inventory import NativeFile


class _Binary(NamedTuple):
    arch: str
    is_program: bool


class Executables(PackageSupport):
    file_forms = "a Linux executable"

    def parse_file(self, path: Path) -> NamedPackage | None:
        """Accept any ELF file, since a program's libraries are named with `--with`."""
        binary = _read_binary(path)
        if binary is None:
            return None
        file = path.absolute()
        return NamedPackage(self, path.name, "files", str(file), file=file, arch=ARCHES.get(binary.arch))

    def require_runnable(self, code: str) -> None:
        if not code.strip():
            raise InputError("--run: there is no command in it")

    def write_program(self, installed: Installed, code: str | None, arch: Arch, folder: Path) -> Program:
        """Write a shell script. `code` is a command, or the program's options if it starts with a dash."""
        name = installed.package.name
        file = dict(own_files(installed.layer))[name]
        binary = _read_binary(file)
        if not binary or not binary.is_program:
            raise InputError(f"{name} is a library; name a program that loads it, or try `hwmatrix scan`")
        if binary.arch != arch.name:
            raise InputError(f"{name} is for {binary.arch}, not for {arch}")
        script, evidence = code, "the command given with --run"
        if not code or code.startswith("-"):
            started = str(paths.FRAMEWORK / file.relative_to(installed.layer.files))
            script = f"{shlex.quote(started)} {code or ''}"
            evidence = f"running {name} {code or 'with no arguments'}"
        (folder / "check.sh").write_text(f"set -e\n{script}\n", encoding="utf-8")
        return Program(folder / "check.sh", evidence)

    def native_files(self, installed: Installed) -> Iterator["NativeFile"]:
        from hwmatrix.binaries.inventory import native_file

        for name, file in own_files(installed.layer):
            yield from native_file(file, name)


def _read_binary(path: Path) -> _Binary | None:
    """Describe an ELF file, or return None if the path is anything else."""
    from hwmatrix.binaries import elf, inventory  # Their ELF reader is slow to import.

    try:
        for file in inventory.native_file(path, path.name) if path.is_file() else ():
            return _Binary(file.elf.arch, file.elf.is_program)
    except OSError:
        return None
    except elf.DAMAGE as error:
        raise InputError(f"{path} is not a whole ELF file: {error}") from None
    return None
