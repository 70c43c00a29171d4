"""Names an x86 instruction, and the CPU feature that it needs."""

from typing import NamedTuple

import iced_x86

from hwmatrix.axes.features import parse_feature

_FEATURE_NAMES = {value: name for name, value in vars(iced_x86.CpuidFeature).items() if name.isupper()}


class Instruction(NamedTuple):
    text: str
    feature: str | None


def decode(code: bytes) -> Instruction | None:
    instruction = iced_x86.Decoder(64, code).decode()
    if instruction.is_invalid:
        return None
    formatter = iced_x86.Formatter(iced_x86.FormatterSyntax.INTEL)
    formatter.space_after_operand_separator = True
    try:
        feature = parse_feature(_FEATURE_NAMES[instruction.cpuid_features()[-1]])
    except ValueError:  # One that every x86-64 has.
        feature = None
    return Instruction(formatter.format(instruction), feature)
