"""Reads a stretch of x86 code: where control goes, and which features it uses."""

from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter

import iced_x86
from iced_x86 import FlowControl

from hwmatrix.isa.arch import Destination, Flow, LinkTable, Step
from hwmatrix.isa.x86_64.decoding import feature_of_code

_FLOWS: dict[object, Flow] = {
    FlowControl.CALL: "call",
    FlowControl.INDIRECT_CALL: "call",
    FlowControl.CONDITIONAL_BRANCH: "branch",
    FlowControl.UNCONDITIONAL_BRANCH: "jump",
    FlowControl.INDIRECT_BRANCH: "jump",
    FlowControl.RETURN: "return",
    FlowControl.INTERRUPT: "stop",
    FlowControl.EXCEPTION: "stop",
}


def steps(code: bytes, address: int, linked_at: LinkTable) -> Iterator[Step]:
    for instruction in iced_x86.Decoder(64, code, ip=address):
        if instruction.is_invalid:
            return
        flow = _FLOWS.get(instruction.flow_control, "next")
        target: Destination = None
        if flow != "next" and instruction.is_ip_rel_memory_operand:
            target = linked_at(instruction.ip_rel_memory_address)
        elif flow != "next":
            target = instruction.near_branch_target or None
        yield Step(instruction.ip, instruction.next_ip, feature_of_code(instruction.code), flow, target)


def addresses_taken(code: bytes, address: int) -> Iterator[int]:
    for instruction in iced_x86.Decoder(64, code, ip=address):
        if instruction.mnemonic == iced_x86.Mnemonic.LEA and instruction.is_ip_rel_memory_operand:
            yield instruction.ip_rel_memory_address


def count_features(pieces: Iterable[bytes]) -> Counter[str]:
    encodings: Counter[int] = Counter()
    for piece in pieces:
        encodings.update(map(attrgetter("code"), iced_x86.Decoder(64, piece)))
    features: Counter[str] = Counter()
    for encoding, count in encodings.items():
        if feature := feature_of_code(encoding):
            features[feature] += count
    return features
