"""Lists the kernels of a native file, with masks/c/kernels."""

import mmap
from pathlib import Path
from typing import NamedTuple

from hwmatrix.base.workspace import Workspace
from hwmatrix.binaries.elf import DAMAGE, Elf
from hwmatrix.binaries.library import code_in_pieces, platform_of_elf
from hwmatrix.binaries.load_time import follow_initialisers
from hwmatrix.isa.registry import ARCHES
from hwmatrix.masks.helpers import helper_program

_TIMEOUT = 600
_SIGNS_OF_A_SELF_CHECK = (
    b"FIPS integrity test failed",  # BoringSSL and AWS-LC
    b"FIPS_incore_fingerprint",  # OpenSSL 1.0
    b"wolfCrypt_FIPS_first",
)
"""A file with one of these checks a hash of its own code in memory, which a breakpoint would change."""


class Kernel(NamedTuple):
    address: int
    symbol: str | None
    features: tuple[str, ...]
    """They are in the order in which the supervisor numbers the kernel's parts."""


class FileOfKernels(NamedTuple):
    arch: str
    kernels: list[Kernel]
    needs: list[str]
    """The features that it always uses while it loads."""
    checks_itself: bool
    is_program: bool
    used: frozenset[str]
    """The features of all its kernels."""


class UnreadableCodeError(Exception):
    """The file is an ELF file whose functions cannot be listed. The message says why."""


def read_kernels(workspace: Workspace, file: Path, name: str, marks: Path) -> FileOfKernels | None:
    """List a file's kernels, and write their marks. Return None if no cell could load it.

    `name` is its path in its package, which may tell its system.
    """
    with file.open("rb") as stream, workspace.scratch() as scratch:
        try:
            elf = Elf(stream)
            if not (elf.is_supported and elf.is_loadable and platform_of_elf(elf, name).startswith("linux-")):
                return None
            table = ARCHES[elf.arch].feature_table(code_in_pieces(elf))
            if table is None:
                raise UnreadableCodeError(f"hwmatrix cannot decode the instructions of {elf.arch}")
            (scratch / "table").write_bytes(table.content)
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
                checks_itself = any(content.find(sign) >= 0 for sign in _SIGNS_OF_A_SELF_CHECK)
            arguments = [file, scratch / "table", marks, *[Path("spare")] * checks_itself]
            rows = _run_finder(workspace, arguments, scratch / "listing")
            symbols = elf.function_names({address for address, *_ in rows})
            needs = sorted(follow_initialisers(elf).always) if rows else []
            is_program = elf.is_program
        except DAMAGE as error:
            raise UnreadableCodeError(f"it is not a whole ELF file: {error}") from None
    kernels = [
        Kernel(address, symbols.get(address), tuple(table.features[number] for number in numbers))
        for address, *numbers in rows
    ]
    used = frozenset(feature for kernel in kernels for feature in kernel.features)
    return FileOfKernels(elf.arch, kernels, needs, checks_itself, is_program, used)


def _run_finder(workspace: Workspace, arguments: list[Path], listing: Path) -> list[list[int]]:
    with listing.open("wb") as output:
        try:
            code = workspace.run([helper_program("kernels"), *arguments], output, _TIMEOUT, env={})
        except TimeoutError:
            raise UnreadableCodeError(f"its functions were not found within {_TIMEOUT} s") from None
    lines = listing.read_text().splitlines()
    if code:
        raise UnreadableCodeError(lines[-1] if code == 1 else f"its reader died of signal {-code}")
    return [list(map(int, line.split())) for line in lines]
