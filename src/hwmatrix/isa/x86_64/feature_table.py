"""Numbers each x86 instruction by the feature that it needs."""

from functools import cache
from typing import Any

from iced_x86 import Mnemonic, OpCodeInfo

from hwmatrix.isa.arch import FeatureTable, Sort
from hwmatrix.isa.x86_64.decoding import feature_of_code
from hwmatrix.isa.x86_64.features import TRAPPING_FEATURES
from hwmatrix.isa.x86_64.opcode_table import opcode_table

_FEATURES = list(dict.fromkeys(["xop", *TRAPPING_FEATURES.values()]))
"""XOP has no place in the table, so steps.c relies on its being the first."""
_RARE_IN_CODE = frozenset(
    {
        *(Mnemonic.RETF, Mnemonic.IRET, Mnemonic.IRETD, Mnemonic.IRETQ),
        *(Mnemonic.INT1, Mnemonic.XLATB, Mnemonic.ENTER),
    }
)


@cache
def feature_table() -> FeatureTable:
    return FeatureTable(opcode_table(_number_of, Sort.UNKNOWN, Sort.INVALID), _FEATURES)


def _number_of(code: Any) -> int:
    info = OpCodeInfo(code)
    if info.mnemonic in (Mnemonic.CPUID, Mnemonic.XGETBV):
        return Sort.QUESTION
    if feature := feature_of_code(code):
        return len(Sort) + _FEATURES.index(feature)
    is_for_the_kernel = info.is_privileged and info.mnemonic != Mnemonic.HLT
    return Sort.ODD if is_for_the_kernel or info.mnemonic in _RARE_IN_CODE else Sort.BASELINE
