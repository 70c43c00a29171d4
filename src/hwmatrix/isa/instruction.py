"""Names an instruction of any architecture, and the CPU feature that it needs."""

import re

from hwmatrix.isa.arch import Instruction
from hwmatrix.isa.registry import ARCHES, HOST_ARCH


def decode(code: bytes, arch: str) -> Instruction | None:
    """Decode the instruction at the start of `code`. `arch` may also be i386, which crash logs still show."""
    if arch == "i386":
        from hwmatrix.isa.x86_64 import decoding

        return decoding.decode(code, bits=32)
    return ARCHES[arch].decode(code)


def parse(text: str) -> Instruction:
    """Read an instruction as a debugger prints it. Text that no other architecture claims is the host's."""
    text = " ".join(re.sub(r"\s(?:# |//|; ).*|<.*>", "", text).split())
    arches = sorted(ARCHES.values(), key=lambda arch: arch is HOST_ARCH)
    return next(filter(None, (arch.parse_instruction(text) for arch in arches)), Instruction(text, None))
