"""Reads Arm code, as bytes or as a debugger's text: the features that it needs, and where control goes."""

import re
import tomllib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import capstone  # type: ignore[import-untyped]

from hwmatrix.isa.arch import Destination, Flow, Instruction, LinkTable, Step

_BYTES_AT_ONCE = 128
"""Capstone decodes all that it is given before it returns, and most callers stop at the first jump."""
_FLOWS = re.compile(
    r"(?P<call>blr?$)|(?P<branch>b\.|[ct]bn?z)|(?P<jump>br?$)|(?P<return>ret)|(?P<stop>brk|udf)"
)


def decode(code: bytes) -> Instruction | None:
    for _, _, mnemonic, operands in new_disassembler().disasm_lite(code[:4], 0):
        text = f"{mnemonic} {operands}".strip()
        return Instruction(text, feature_of_text(text))
    return None


def new_disassembler() -> capstone.Cs:
    return capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)


def feature_of_text(text: str) -> str | None:
    found = _patterns().match(text)
    return found.lastgroup if found else None


def known_features() -> list[str]:
    return list(_patterns().groupindex)


@cache
def _patterns() -> re.Pattern[str]:
    table = tomllib.loads(Path(__file__).with_name("instructions.toml").read_text(encoding="utf-8"))
    return re.compile("|".join(f"(?P<{feature}>{pattern})" for feature, pattern in table.items()))


def steps(code: bytes, address: int, linked_at: LinkTable) -> Iterator[Step]:
    slot = 0
    for at, _, mnemonic, operands in new_disassembler().disasm_lite(code[:_BYTES_AT_ONCE], address):
        found = _FLOWS.match(mnemonic)
        flow: Flow = found.lastgroup if found else "next"  # type: ignore[assignment]
        number = int(last[1], 0) if (last := re.search(r"#(0x[0-9a-f]+|\d+)\]?$", operands)) else 0
        target: Destination = number or None
        if operands.startswith("x16") and mnemonic in ("adrp", "add"):  # This is a stub of the PLT.
            slot = number + (slot if mnemonic == "add" else 0)
        elif (mnemonic, operands) == ("br", "x17"):
            target = linked_at(slot)
        yield Step(at, at + 4, feature_of_text(f"{mnemonic} {operands}"), flow, target)


def addresses_taken(code: bytes, address: int) -> Iterator[int]:
    """Yield the result of each `adr`, and of each `add` to a page that `adrp` loaded."""
    pages: dict[str, int] = {}
    for _, _, mnemonic, operands in new_disassembler().disasm_lite(code, address):
        if not (found := re.fullmatch(r"(x\d+), (?:(x\d+), )?#(0x[0-9a-f]+|\d+)", operands)):
            continue
        if mnemonic == "adrp":
            pages[found[1]] = int(found[3], 0)
        elif mnemonic == "adr":
            yield int(found[3], 0)
        elif mnemonic == "add" and found[2] in pages:
            yield pages[found[2]] + int(found[3], 0)


def words_in(code: bytes) -> Iterable[int]:
    """Split code into its 4-byte instructions. Bytes that are left over are dropped."""
    return array("I", code[: len(code) // 4 * 4])


def count_features(pieces: Iterable[bytes]) -> Counter[str]:
    """Count by feature. Each distinct word is decoded only once."""
    words: Counter[int] = Counter()
    for piece in pieces:
        words.update(words_in(piece))
    disassembler = new_disassembler()
    features: Counter[str] = Counter()
    for word, count in words.items():
        for _, _, mnemonic, operands in disassembler.disasm_lite(word.to_bytes(4, "little"), 0):
            if feature := feature_of_text(f"{mnemonic} {operands}"):
                features[feature] += count
    return features
