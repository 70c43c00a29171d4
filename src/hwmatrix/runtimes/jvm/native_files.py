"""Lists the native files in a layer's jars, and tells which of them a JVM loaded."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import IO

from hwmatrix.binaries import archive, elf
from hwmatrix.layers import paths
from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.jvm.jars import installed_jars
from hwmatrix.runtimes.jvm.loader import LIBRARY_FOLDER, is_for_any_machine

_TEMPORARY_FOLDERS = ("/tmp/", "/var/tmp/", "/dev/shm/", "/cell/", f"{paths.FRAMEWORK}/")


def elf_members(layer: Layer) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield each ELF file of each jar, under a name such as `app.jar!/linux/libapp.so`."""
    for _, jar in installed_jars(layer):
        with jar.open("rb") as stream:
            for member in archive.members(stream, jar.name):
                if member.head.startswith(elf.MAGIC):
                    with member.unpacked() as content:
                        yield f"{jar.name}!/{member.path}", content


def members_loaded_as(mapped: str, members: Sequence[str]) -> list[str]:
    """Find the member that a loaded file was unpacked from. If several could be it, none is returned.

    A jar's own loader may add a version or a random part to the name, and delete the file.
    """
    file = PurePosixPath(mapped.removesuffix(" (deleted)"))
    alike = [member for member in members if PurePosixPath(member).name == file.name]
    if file.parent == PurePosixPath(paths.WORKING_FOLDER, LIBRARY_FOLDER):
        return [member for member in alike if is_for_any_machine(member.partition("!/")[2])][:1]
    if not mapped.startswith(_TEMPORARY_FOLDERS) or file.suffix == ".jar":
        return []
    if not alike:
        stems = {member: PurePosixPath(member).name.partition(".")[0] for member in members}
        longest = max((stem for stem in stems.values() if stem and stem in file.name), key=len, default=None)
        alike = [member for member, stem in stems.items() if stem == longest]
    return alike if len(alike) == 1 else []
