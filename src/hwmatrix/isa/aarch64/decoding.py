"""Names an Arm instruction and the feature that it needs. The disassembler is loaded on first use."""

import re
import tomllib
from functools import cache
from pathlib import Path

from hwmatrix.isa.arch import Instruction


def decode(code: bytes) -> Instruction | None:
    import capstone  # type: ignore[import-untyped]

    disassembler = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    for _, _, mnemonic, operands in disassembler.disasm_lite(code[:4], 0):
        text = f"{mnemonic} {operands}".strip()
        return Instruction(text, feature_of_text(text))
    return None


def feature_of_text(text: str) -> str | None:
    found = _patterns().match(text)
    return found.lastgroup if found else None


@cache
def _patterns() -> re.Pattern[str]:
    table = tomllib.loads(Path(__file__).with_name("instructions.toml").read_text(encoding="utf-8"))
    return re.compile("|".join(f"(?P<{feature}>{pattern})" for feature, pattern in table.items()))
