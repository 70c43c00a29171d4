"""Turns the answers that QEMU gives to CPUID for a model into those that the native mask gives.

A table holds four registers for each of 8 subleaves, of 40 leaves, of the three ranges of leaves that
start at 0, 0x40000000 and 0x80000000. The probe writes it, and masks/c/native/cpuid.c reads it.
"""

import struct
from itertools import product

from hwmatrix.errors import CellError
from hwmatrix.isa.x86_64.features import CPUID_BITS, EAX, ECX

_SUBLEAVES = range(8)
_PLACES = [
    (first + leaf, subleaf)
    for first, leaf, subleaf in product((0, 0x40000000, 0x80000000), range(40), _SUBLEAVES)
]
_REGISTERS = struct.Struct("<4I")
_HYPERVISOR_LEAF, _SIGNATURE = 0x40000000, b"hwmatrixmask"
_EXTENDED_LEAF, _XSAVE_LEAF = 7, 0xD
# The mask traps these instructions under every model: RDPKRU and WRPKRU (OSPKE), and CMPccXADD.
_NEVER_ANNOUNCED = (((7, 0, ECX), 4), ((7, 1, EAX), 7))
_STATE_COMPONENTS = {"xsave": 0x3, "avx": 0x4, "avx512f": 0xE0, "amx_tile": 0x60000}


def register_state(features: frozenset[str]) -> int:
    """Return what XGETBV gives on a CPU with these features, or 0 if it has no XSAVE."""
    if "xsave" not in features:
        return 0
    return sum(bits for feature, bits in _STATE_COMPONENTS.items() if feature in features)


def cpuid_table(from_qemu: bytes, features: frozenset[str], missing: frozenset[str]) -> bytes:
    """Add the features that QEMU is missing, and put the mask's signature in place of QEMU's."""
    if len(from_qemu) != len(_PLACES) * _REGISTERS.size:
        raise CellError(f"QEMU did not describe the CPU: {from_qemu[:300].decode(errors='replace')}")
    table = dict(zip(_PLACES, map(list, _REGISTERS.iter_unpack(from_qemu)), strict=True))
    highest_leaf = table[0, 0][EAX]

    for (leaf, subleaf, register), bit in map(CPUID_BITS.__getitem__, missing):
        has_subleaves = leaf in (_EXTENDED_LEAF, _XSAVE_LEAF)
        for each in [subleaf] if has_subleaves else _SUBLEAVES:
            table[leaf, each][register] |= 1 << bit
        if leaf == _EXTENDED_LEAF:
            table[leaf, 0][EAX] = max(table[leaf, 0][EAX], subleaf)
    if highest_leaf >= _EXTENDED_LEAF:
        for (leaf, subleaf, register), bit in _NEVER_ANNOUNCED:
            table[leaf, subleaf][register] &= ~(1 << bit)
    if highest_leaf >= _XSAVE_LEAF:
        table[_XSAVE_LEAF, 0][EAX] = register_state(features)
    for subleaf in _SUBLEAVES:
        table[_HYPERVISOR_LEAF, subleaf][1:] = struct.unpack("<3I", _SIGNATURE)
    return b"".join(_REGISTERS.pack(*registers) for registers in table.values())
