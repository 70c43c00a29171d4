"""Numbers the Arm instructions of some code by the feature that each needs.

The table is a sorted row of 64-bit entries: an instruction, shifted left by 8, above its number. It leaves
out the instructions of the baseline.
"""

from array import array
from collections.abc import Iterable

from hwmatrix.isa.aarch64.decoding import feature_of_text, known_features, new_disassembler, words_in
from hwmatrix.isa.arch import FeatureTable, Sort

_ALWAYS_BASELINE = (
    (0x1C000000, 0x10000000),  # Data processing with an immediate.
    (0x7C000000, 0x14000000),  # B and BL.
    (0x7C000000, 0x34000000),  # Compare or test, and branch.
    (0xFF000010, 0x54000000),  # A conditional branch.
    (0x3B000000, 0x39000000),  # A load or a store with an unsigned offset.
    (0x3A000000, 0x28000000),  # A load or a store of a pair.
    (0x3B000000, 0x18000000),  # A load of a literal.
)
"""Each is a mask and a value. These are most of the words in any code, so they are not disassembled."""


def feature_table(pieces: Iterable[bytes]) -> FeatureTable:
    words: set[int] = set()
    for piece in pieces:
        words.update(words_in(piece))
    for mask, value in _ALWAYS_BASELINE:
        words = {word for word in words if word & mask != value}
    features, disassembler = known_features(), new_disassembler()

    def number_of(word: int) -> int:
        for _, _, mnemonic, operands in disassembler.disasm_lite(word.to_bytes(4, "little"), 0):
            feature = feature_of_text(f"{mnemonic} {operands}")
            return len(Sort) + features.index(feature) if feature else Sort.BASELINE
        return Sort.UNKNOWN

    entries = (word << 8 | number for word in sorted(words) if (number := number_of(word)))
    return FeatureTable(array("Q", entries).tobytes(), features)
