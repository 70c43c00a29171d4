"""Names an instruction, and the CPU feature that it needs. A disassembler is loaded only when asked for."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

_TRAPS = ("ud0", "ud1", "ud2", "udf", "brk")


class Instruction(NamedTuple):
    text: str
    feature: str | None

    @property
    def is_trap(self) -> bool:
        """No CPU runs it: a compiler puts it where the program must stop."""
        return self.text.split()[0] in _TRAPS


@cache
def feature_table(arch: str) -> dict[str, str]:
    tables = tomllib.loads(Path(__file__).with_name("instructions.toml").read_text(encoding="utf-8"))
    return dict(tables[arch])


def decode(code: bytes, arch: str) -> Instruction | None:
    """The instruction at the start of `code`. `arch` is x86_64, i386 or aarch64."""
    if arch != "aarch64":
        from hwmatrix.isa import x86

        return x86.decode(code, 32 if arch == "i386" else 64)

    import capstone  # type: ignore[import-untyped]

    disassembler = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    for _, _, mnemonic, operands in disassembler.disasm_lite(code[:4], 0):
        text = f"{mnemonic} {operands}".strip()
        return Instruction(text, arm_feature(text))
    return None


def parse(text: str) -> Instruction:
    """An instruction as a debugger prints it: for Arm, or for x86 in either syntax."""
    text = " ".join(re.sub(r"\s(?:# |//|; ).*|<.*>", "", text).split())
    if re.search(r"(?<![\w%])(?:[wxvzphsdq]\d+|[wx]zr)\b", text) or arm_feature(text):
        return Instruction(text, arm_feature(text))

    from hwmatrix.isa import x86

    return Instruction(text, x86.feature_of_text(text))


def arm_feature(text: str) -> str | None:
    found = _arm_patterns().match(text)
    return found.lastgroup if found else None


@cache
def _arm_patterns() -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{name}>{text})" for name, text in feature_table("aarch64").items()))
