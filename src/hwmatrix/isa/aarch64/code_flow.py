"""Reads a stretch of Arm code: where control goes, and which features it uses."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator

import capstone  # type: ignore[import-untyped]

from hwmatrix.isa.aarch64.decoding import feature_of_text
from hwmatrix.isa.arch import Destination, Flow, LinkTable, Step

_BYTES_AT_ONCE = 128
"""Capstone decodes all that it is given before it returns, and most callers stop at the first jump."""
_FLOWS = re.compile(
    r"(?P<call>blr?$)|(?P<branch>b\.|[ct]bn?z)|(?P<jump>br?$)|(?P<return>ret)|(?P<stop>brk|udf)"
)


def _disassembler() -> capstone.Cs:
    return capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)


def steps(code: bytes, address: int, linked_at: LinkTable) -> Iterator[Step]:
    slot = 0
    for at, _, mnemonic, operands in _disassembler().disasm_lite(code[:_BYTES_AT_ONCE], address):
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
    for _, _, mnemonic, operands in _disassembler().disasm_lite(code, address):
        if not (found := re.fullmatch(r"(x\d+), (?:(x\d+), )?#(0x[0-9a-f]+|\d+)", operands)):
            continue
        if mnemonic == "adrp":
            pages[found[1]] = int(found[3], 0)
        elif mnemonic == "adr":
            yield int(found[3], 0)
        elif mnemonic == "add" and found[2] in pages:
            yield pages[found[2]] + int(found[3], 0)


def count_features(pieces: Iterable[bytes]) -> Counter[str]:
    """Count by feature. Each distinct word is decoded only once."""
    words: Counter[int] = Counter()
    for piece in pieces:
        words.update(array("I", piece[: len(piece) // 4 * 4]))
    disassembler = _disassembler()
    features: Counter[str] = Counter()
    for word, count in words.items():
        for _, _, mnemonic, operands in disassembler.disasm_lite(word.to_bytes(4, "little"), 0):
            if feature := feature_of_text(f"{mnemonic} {operands}"):
                features[feature] += count
    return features
