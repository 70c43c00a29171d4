"""Reads which NVIDIA GPUs a library has code for, from the headers in its .nv_fatbin section."""

import struct
from collections.abc import Iterable, Iterator

from hwmatrix.binaries.elf import Elf

_CONTAINER = struct.Struct("<I2xHQ")
"""The magic number, the size of this header, and the size of the entries after it."""
_ENTRY = struct.Struct("<H2xIQ12xI")
"""The kind, the size of this header, the size of the code after it, and the compute capability."""
_MAGIC = 0xBA55ED50
_KINDS = {2: "sm", 1: "ptx"}
_SEARCH_BYTES = 1 << 16


def gpu_targets(elf: Elf) -> list[str]:
    """List `sm_86` for machine code, and `ptx_86` for PTX, which the driver compiles for later GPUs too."""
    start, size = elf.section(".nv_fatbin") or (0, 0)
    return in_order(
        name for first, end in _containers(elf, start, start + size) for name in _entries(elf, first, end)
    )


def in_order(targets: Iterable[str]) -> list[str]:
    """Sort machine code before PTX, and older GPUs first."""
    return sorted(set(targets), key=lambda name: (name.startswith("ptx"), _capability(name)))


def covers(targets: Iterable[str], wanted: str) -> bool:
    """Say whether these targets run on every GPU that `wanted` runs on.

    Machine code also runs on later GPUs of the same major version, and PTX on all later ones.
    """
    capability = _capability(wanted)
    return any(
        name.startswith("ptx") or (wanted.startswith("sm") and _capability(name) // 10 == capability // 10)
        for name in targets
        if _capability(name) <= capability
    )


def _capability(name: str) -> int:
    return int(name.partition("_")[2])


def _containers(elf: Elf, position: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield where the entries of each container start and end. There may be padding between containers."""
    while position < end and len(header := elf.read(position, _CONTAINER.size)) == _CONTAINER.size:
        magic, header_size, size = _CONTAINER.unpack(header)
        if magic == _MAGIC and header_size >= _CONTAINER.size:
            yield position + header_size, min(end, position + header_size + size)
            position += header_size + size
        else:
            skip = elf.read(position, _SEARCH_BYTES + 3).find(_MAGIC.to_bytes(4, "little"), 1)
            position += skip if skip > 0 else _SEARCH_BYTES


def _entries(elf: Elf, position: int, end: int) -> Iterator[str]:
    while position < end and len(header := elf.read(position, _ENTRY.size)) == _ENTRY.size:
        kind, header_size, size, capability = _ENTRY.unpack(header)
        if header_size < _ENTRY.size:
            raise ValueError("its GPU code is damaged")
        if kind in _KINDS:
            yield f"{_KINDS[kind]}_{capability}"
        position += header_size + size
