"""Names an instruction of any architecture, and the CPU feature that it needs."""

import re

from hwmatrix.isa.arch import CodeDump, Instruction
from hwmatrix.isa.registry import ARCHES, HOST_ARCH

LONGEST_INSTRUCTION = 15


def decode(code: bytes, arch: str) -> Instruction | None:
    """Decode the instruction at the start of `code`."""
    return ARCHES[arch].decode(code)


def decode_dump(dump: CodeDump) -> Instruction | None:
    """Decode the bytes in a crash report, if it can be told of which architecture they are.

    Where the report does not show that, it is the only architecture on which the bytes can trap.
    """
    if shown := next(filter(None, (arch.decode_dump(dump) for arch in ARCHES.values())), None):
        return shown
    if dump.platform or dump.address or len(dump.code) < LONGEST_INSTRUCTION:
        return None
    readings = filter(None, (arch.decode(dump.code) for arch in ARCHES.values()))
    trapping = [each for each in readings if each.feature or each.is_trap]
    return trapping[0] if len(trapping) == 1 else None


def parse(text: str) -> Instruction:
    """Read an instruction as a debugger prints it. Text that no other architecture claims is the host's."""
    text = " ".join(re.sub(r"\s(?:# |//|; ).*|<.*>", "", text).split())
    arches = sorted(ARCHES.values(), key=lambda arch: arch is HOST_ARCH)
    return next(filter(None, (arch.parse_instruction(text) for arch in arches)), Instruction(text, None))
