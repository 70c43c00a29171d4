"""Makes the table that tells masks/c/native/decode.c what a model does with each instruction."""

from enum import IntEnum
from typing import Any

import iced_x86
from iced_x86 import EncodingKind, Mnemonic, OpCodeInfo

from hwmatrix.isa.x86_64.decoding import FEATURE_NAMES
from hwmatrix.isa.x86_64.features import TRAPPING_FEATURES
from hwmatrix.isa.x86_64.opcode_table import is_hint, opcode_table


class Action(IntEnum):
    """What the mask does with an instruction. masks/c/native/native.h describes each."""

    RUN = 0
    TRAP = 1
    ANSWER = 2
    WEAKEN = 3
    INVALID = 4


# Every x86-64 CPU has these, or runs them as no-ops.
_BASELINE = frozenset(
    {
        *("INTEL8086", "INTEL186", "INTEL286", "INTEL386", "INTEL486", "X64", "FPU", "FPU287", "FPU387"),
        *("MMX", "SSE", "SSE2", "CMOV", "CX8", "CPUID", "FXSR", "TSC", "MSR", "RDPMC", "SEP", "SYSCALL"),
        *("CLFSH", "PAUSE", "MULTIBYTENOP", "PREFETCHW"),
    }
)
_GENERAL_PURPOSE_VEX = frozenset({"bmi1", "bmi2"})
_COUNTING_FEATURES = {Mnemonic.LZCNT: "abm", Mnemonic.TZCNT: "bmi1"}


def action_for(code: Any, features: frozenset[str]) -> Action:
    """Decide what a CPU that can use these features does with one of iced-x86's instruction codes."""
    info, instruction = OpCodeInfo(code), iced_x86.Instruction()
    instruction.code = code
    if info.mnemonic in _COUNTING_FEATURES:
        return Action.RUN if _COUNTING_FEATURES[info.mnemonic] in features else Action.WEAKEN
    if is_hint(info):
        return Action.RUN

    names = {FEATURE_NAMES[feature] for feature in instruction.cpuid_features()} - _BASELINE
    needed = {TRAPPING_FEATURES.get(name, name) for name in names}
    if info.mnemonic in (Mnemonic.LAHF, Mnemonic.SAHF):
        needed.add("lahf_lm")
    if info.encoding != EncodingKind.LEGACY and not needed <= _GENERAL_PURPOSE_VEX:
        needed |= {"xsave", "avx", "avx512f"} if info.encoding == EncodingKind.EVEX else {"xsave", "avx"}
    if not needed <= features:
        return Action.TRAP
    return Action.ANSWER if info.mnemonic in (Mnemonic.CPUID, Mnemonic.XGETBV) else Action.RUN


def instruction_table(features: frozenset[str]) -> bytes:
    """Build the table for a CPU that can use these features. Whatever iced-x86 does not know traps."""
    return opcode_table(lambda code: action_for(code, features), Action.TRAP, Action.INVALID)
