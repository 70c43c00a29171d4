"""Hands the code of an ELF file to its architecture's decoder."""

from collections import Counter
from collections.abc import Iterator

from hwmatrix.binaries.elf import Elf
from hwmatrix.isa.arch import Step
from hwmatrix.isa.registry import ARCHES

_WINDOW_BYTES, _PIECE_BYTES = 4096, 16 << 20


def steps_from(elf: Elf, address: int) -> Iterator[Step]:
    """Yield the instructions from `address` on, in the order of the file, until the code ends."""
    while True:
        start = address
        for step in ARCHES[elf.arch].steps(elf.read(start, _WINDOW_BYTES), start, elf.linked_at):
            address = step.next_address
            yield step
        if address == start:
            return


def count_features(elf: Elf) -> Counter[str]:
    """Count the instructions that need each feature, whether or not anything leads to them."""
    return ARCHES[elf.arch].count_features(
        elf.read(address + skip, min(_PIECE_BYTES, size - skip))
        for address, size in elf.code
        for skip in range(0, size, _PIECE_BYTES)
    )
