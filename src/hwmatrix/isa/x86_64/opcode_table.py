"""Derives from iced-x86 a table in which masks/c/native/decode.c looks up one byte for each instruction.

The table starts with a 16-bit row number for each opcode space, mandatory prefix, W bit, vector length and
opcode. The rows follow. Each has one byte for each form of the ModRM byte: 8 with a memory operand, by the
`reg` field, and then 64 with registers.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import iced_x86
from iced_x86 import EncodingKind, MandatoryPrefix, OpCodeInfo, OpCodeTableKind

from hwmatrix.isa.x86_64.decoding import OPERAND_KINDS, names_in

_SPACE_COUNT, _MEMORY_FORMS, _REGISTER_FORMS = 16, 8, 64
_SLOTS_PER_SPACE = 4 * 2 * 4 * 256
_APX_PREFIX = 0xD5
_FIRST_SPACES = {EncodingKind.LEGACY: 0, EncodingKind.VEX: 4, EncodingKind.EVEX: 8}
_MAPS = {
    OpCodeTableKind.NORMAL: 0,
    OpCodeTableKind.T0F: 1,
    OpCodeTableKind.T0F38: 2,
    OpCodeTableKind.T0F3A: 3,
    OpCodeTableKind.MAP5: 5,
    OpCodeTableKind.MAP6: 6,
}
_PREFIXES = {
    MandatoryPrefix.NONE: (0, 1, 2, 3),
    MandatoryPrefix.PNP: (0,),
    MandatoryPrefix.P66: (1,),
    MandatoryPrefix.PF3: (2,),
    MandatoryPrefix.PF2: (3,),
}
_HINT_OPCODES = range(0x18, 0x20)


def opcode_table(value_of: Callable[[Any], int], unknown: int, invalid: int) -> bytes:
    """Build a table. `value_of` is given each of iced-x86's instruction codes.

    `unknown` is for what iced-x86 does not know, and `invalid` for what no CPU will ever run.
    """
    all_unknown = bytes([unknown]) * (_MEMORY_FORMS + _REGISTER_FORMS)
    # The one-byte opcodes are all assigned, so no future CPU gives a meaning to a form that iced-x86 lacks.
    all_invalid = bytes([invalid]) * len(all_unknown)
    rows = {slot: all_invalid for slot in range(_SLOTS_PER_SPACE) if slot % 256 != _APX_PREFIX}
    for info in sorted(_known_instructions(), key=_precedence):
        value, forms = value_of(info.code), _forms(info)
        changed: dict[bytes, bytes] = {}
        for slot in _slots(info):
            before = rows.get(slot, all_unknown)
            if before not in changed:
                changed[before] = bytes(value if form in forms else old for form, old in enumerate(before))
            rows[slot] = changed[before]

    numbers = {row: number for number, row in enumerate(dict.fromkeys([all_unknown, *rows.values()]))}
    index = array("H", [0]) * (_SPACE_COUNT * _SLOTS_PER_SPACE)
    for slot, row in rows.items():
        index[slot] = numbers[row]
    return index.tobytes() + b"".join(numbers)


def is_hint(info: OpCodeInfo) -> bool:
    """Say whether a CPU that does not know the instruction ignores it, as with ENDBR64."""
    return info.encoding == EncodingKind.LEGACY and _MAPS[info.table] == 1 and _opcode(info) in _HINT_OPCODES


def _known_instructions() -> Iterator[OpCodeInfo]:
    for code in names_in(iced_x86.Code):
        info = OpCodeInfo(code)  # type: ignore[arg-type]
        is_current = info.is_instruction and info.mode64 and not info.decoder_option and not info.fwait
        if is_current and info.encoding in _FIRST_SPACES:
            yield info


def _precedence(info: OpCodeInfo) -> tuple[bool, ...]:
    """Where two instructions share an encoding, the more particular one comes later and wins."""
    return not info.is_reserved_nop, info.mandatory_prefix != MandatoryPrefix.NONE, _needs_rex_w(info)


def _needs_rex_w(info: OpCodeInfo) -> bool:
    return info.operand_size == 64 and not info.default_op_size64


def _opcode(info: OpCodeInfo) -> int:
    return info.op_code >> 8 if info.op_code_len == 2 else info.op_code


def _operand_kinds(info: OpCodeInfo) -> list[str]:
    return [OPERAND_KINDS[kind] for kind in info.op_kinds()]


def _slots(info: OpCodeInfo) -> Iterator[int]:
    """List the places in the index that lead to this instruction."""
    widths: Sequence[int]
    lengths: Sequence[int]
    if info.encoding == EncodingKind.LEGACY:
        widths, lengths = (1,) if _needs_rex_w(info) else (0, 1), (0,)
    else:
        widths, lengths = (0, 1) if info.is_wig else (info.w,), range(4) if info.is_lig else (info.l,)
    names_register = info.op_code_len == 1 and any(k.endswith("_OPCODE") for k in _operand_kinds(info))
    opcodes = range(_opcode(info), _opcode(info) + (8 if names_register else 1))
    space = _FIRST_SPACES[info.encoding] + _MAPS[info.table]
    for prefix, width, length, opcode in product(_PREFIXES[info.mandatory_prefix], widths, lengths, opcodes):
        yield (((space * 4 + prefix) * 2 + width) * 4 + length) * 256 + opcode


def _forms(info: OpCodeInfo) -> set[int]:
    """List the forms of the ModRM byte that this instruction takes."""
    kinds = _operand_kinds(info)
    if info.op_code_len == 2:  # The second byte of its opcode is the ModRM byte.
        first = _MEMORY_FORMS + (info.op_code & 0x3F)
        return set(range(first, first + (8 if "STI_OPCODE" in kinds else 1)))
    groups = (info.group_index,) if info.is_group else range(8)
    registers = (info.rm_group_index,) if info.is_rm_group else range(8)
    in_memory = set(groups)
    in_register = {_MEMORY_FORMS + 8 * group + register for group in groups for register in registers}
    if any(kind.startswith(("MEM", "SIBMEM")) and kind != "MEM_OFFS" for kind in kinds):
        return in_memory
    if info.is_rm_group or (any(kind.endswith("_RM") for kind in kinds) and not info.ignores_mod_bits):
        return in_register
    return in_memory | in_register
