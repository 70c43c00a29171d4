"""Reads the kernels of a wheel, a jar, a library or a program."""

import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from hwmatrix.base.workspace import Workspace
from hwmatrix.binaries import archive, tar_archive
from hwmatrix.binaries.native_kinds import ELF_MAGIC, HEAD_BYTES, is_native
from hwmatrix.engines.choice import require_supported_host
from hwmatrix.errors import InputError
from hwmatrix.isa.registry import ARCHES
from hwmatrix.kernels.reading import FileOfKernels, UnreadableCodeError, read_kernels

Kind = Literal["program", "wheel", "jar"]
"""What runs the code: the system alone, Python or a JDK. A lone library counts as a jar, which asks most."""
_ARCHIVES = (*archive.SUFFIXES, archive.NPM_SUFFIX)


class Code(NamedTuple):
    """The native code of a file that a cell could load."""

    libraries: list[FileOfKernels]
    kind: Kind


def read_code(path: Path) -> Code:
    """Raise InputError for a file that is damaged, or whose native code is all for other platforms."""
    if not path.is_file():
        what = "is a folder; name one file in it" if path.is_dir() else "does not exist, or is not a file"
        raise InputError(f"{path} {what}")
    try:
        with path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
        is_elf = head.startswith(ELF_MAGIC)
        if not (is_elf or head.startswith(archive.ZIP_MAGIC) or path.name.endswith(_ARCHIVES)):
            raise InputError(f"{path.name} is not a wheel, a jar, or an ELF program or library")
        with Workspace() as workspace, workspace.scratch() as scratch:
            found = (
                [_read(workspace, path, path.name, scratch)] if is_elf else _members(workspace, path, scratch)
            )
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    libraries = list(filter(None, found))
    if found and not libraries:
        raise InputError(f"{path.name} has no program or library for Linux on {' or '.join(ARCHES)}")
    is_program = is_elf and libraries[0].is_program
    return Code(libraries, "program" if is_program else "wheel" if path.suffix == ".whl" else "jar")


def _members(workspace: Workspace, path: Path, scratch: Path) -> list[FileOfKernels | None]:
    """Read each native file of an archive. One for another platform gives None."""
    found: list[FileOfKernels | None] = []
    if path.name.endswith(archive.NPM_SUFFIX):
        for name, head, content in tar_archive.members(path):
            if content:
                with (scratch / "member").open("wb") as copy:
                    shutil.copyfileobj(content, copy)
            if is_native(name, head):
                found.append(_read(workspace, scratch / "member", name, scratch) if content else None)
        return found
    for member in archive.members(path, path.name):
        if member.is_elf and (is_native(member.path, member.head) or len(member.head) < HEAD_BYTES):
            member.copy_to(scratch / "member")
            found.append(_read(workspace, scratch / "member", member.path, scratch))
        elif is_native(member.path, member.head):
            found.append(None)
    return found


def _read(workspace: Workspace, file: Path, name: str, scratch: Path) -> FileOfKernels | None:
    require_supported_host()
    try:
        return read_kernels(workspace, file, name, scratch / "marks")
    except UnreadableCodeError as error:
        raise InputError(f"cannot read the code of {name}: {error}") from None
