"""Machine code as steps, each with the feature that it needs and where control goes next."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal, NamedTuple

import capstone  # type: ignore[import-untyped]
import iced_x86
from iced_x86 import FlowControl

from hwmatrix.binaries.elf import Elf
from hwmatrix.isa.aarch64.decoding import feature_of_text as arm_feature
from hwmatrix.isa.x86_64.decoding import feature_of_code

Flow = Literal["next", "call", "branch", "jump", "return", "stop"]

_WINDOW, _SWEEP = 4096, 16 << 20
_X86_FLOWS: dict[object, Flow] = {
    FlowControl.CALL: "call",
    FlowControl.INDIRECT_CALL: "call",
    FlowControl.CONDITIONAL_BRANCH: "branch",
    FlowControl.UNCONDITIONAL_BRANCH: "jump",
    FlowControl.INDIRECT_BRANCH: "jump",
    FlowControl.RETURN: "return",
    FlowControl.INTERRUPT: "stop",
    FlowControl.EXCEPTION: "stop",
}
_ARM_FLOWS = re.compile(
    r"(?P<call>blr?$)|(?P<branch>b\.|[ct]bn?z)|(?P<jump>br?$)|(?P<return>ret)|(?P<stop>brk|udf)"
)


class Step(NamedTuple):
    address: int
    after: int
    feature: str | None
    flow: Flow
    target: int | str | None
    """An address, an imported name, or None if it is only known at run time."""


def steps_from(elf: Elf, address: int) -> Iterator[Step]:
    """In the order of the file, until the code ends."""
    read = _arm_steps if elf.arch == "aarch64" else _x86_steps
    while True:
        start = address
        for step in read(elf, elf.read(start, _WINDOW), start):
            address = step.after
            yield step
        if address == start:
            return


def _x86_steps(elf: Elf, code: bytes, address: int) -> Iterator[Step]:
    for instruction in iced_x86.Decoder(64, code, ip=address):
        if instruction.is_invalid:
            return
        flow = _X86_FLOWS.get(instruction.flow_control, "next")
        target: int | str | None = None
        if flow != "next" and instruction.is_ip_rel_memory_operand:
            target = elf.linked_at(instruction.ip_rel_memory_address)
        elif flow != "next":
            target = instruction.near_branch_target or None
        yield Step(instruction.ip, instruction.next_ip, feature_of_code(instruction.code), flow, target)


def _arm_disassembler() -> capstone.Cs:
    return capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)


def _arm_steps(elf: Elf, code: bytes, address: int) -> Iterator[Step]:
    slot = 0
    for at, _, mnemonic, operands in _arm_disassembler().disasm_lite(code[:128], address):
        found = _ARM_FLOWS.match(mnemonic)
        flow: Flow = found.lastgroup if found else "next"  # type: ignore[assignment]
        number = int(last[1], 0) if (last := re.search(r"#(0x[0-9a-f]+|\d+)\]?$", operands)) else 0
        target: int | str | None = number or None
        if operands.startswith("x16") and mnemonic in ("adrp", "add"):  # A stub of the PLT.
            slot = number + (slot if mnemonic == "add" else 0)
        elif (mnemonic, operands) == ("br", "x17"):
            target = elf.linked_at(slot)
        yield Step(at, at + 4, arm_feature(f"{mnemonic} {operands}"), flow, target)


def count_features(elf: Elf) -> Counter[str]:
    """Over all of the code, whether or not anything leads to it."""
    pieces = (
        elf.read(address + skip, min(_SWEEP, size - skip))
        for address, size in elf.code()
        for skip in range(0, size, _SWEEP)
    )
    kinds: Counter[int] = Counter()
    for piece in pieces:
        if elf.arch == "aarch64":
            kinds.update(array("I", piece[: len(piece) // 4 * 4]))
        else:
            kinds.update(map(attrgetter("code"), iced_x86.Decoder(64, piece)))

    disassembler = _arm_disassembler()
    features: Counter[str] = Counter()
    for kind, number in kinds.items():
        if elf.arch == "aarch64":
            decoded = disassembler.disasm_lite(kind.to_bytes(4, "little"), 0)
            feature = next(
                (arm_feature(f"{mnemonic} {operands}") for _, _, mnemonic, operands in decoded), None
            )
        else:
            feature = feature_of_code(kind)
        if feature:
            features[feature] += number
    return features
