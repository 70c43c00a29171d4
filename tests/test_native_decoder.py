"""Built with sanitizers, the C's decoder agrees with iced-x86, and no reader trips over damaged input."""

import random
from collections import namedtuple
from itertools import product

import fuzzing
import pytest
from iced_x86 import Decoder, FlowControl

from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.masks.native.instructions import Action, action_for

pytestmark = pytest.mark.engine

NEXT, JUMP, BRANCH, COUNTED_BRANCH, CALL, INDIRECT_JUMP, INDIRECT_CALL, RETURN, KERNEL, STOP = range(10)
FLOWS = {
    FlowControl.UNCONDITIONAL_BRANCH: {JUMP},
    FlowControl.CONDITIONAL_BRANCH: {BRANCH, COUNTED_BRANCH},
    FlowControl.INDIRECT_BRANCH: {INDIRECT_JUMP, STOP},
    FlowControl.INDIRECT_CALL: {INDIRECT_CALL, STOP},
    FlowControl.NEXT: {NEXT, STOP},
}
ROUNDS = {"kernels": 1500, "elf": 2000, "translate": 2000, "unwind": 2000, "decode": 20000, "text": 2000}
Instruction = namedtuple("Instruction", "length action flow rip_relative displacement immediate")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return fuzzing.build(tmp_path_factory.mktemp("readers"), "cc", fuzzing.FUZZ / "replay.c")


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return fuzzing.seeds(tmp_path_factory.mktemp("seeds"))


def decode(program, model, codes):
    return [Instruction(*fields) for fields in fuzzing.replay(program, "decode", codes, model)]


def samples():
    """Yield each opcode of each map with each kind of prefix, followed by random bytes."""
    chance = random.Random(0)
    prefixes = [
        b"",
        b"\x66",
        b"\xf2",
        b"\xf3",
        b"\x48",
        b"\x66\x48",
        b"\xf3\x48",
        b"\x66\xf2",
        b"\x67",
        b"\x2e",
    ]
    starts = [
        prefix + escape for prefix, escape in product(prefixes, (b"", b"\x0f", b"\x0f\x38", b"\x0f\x3a"))
    ]
    starts += [bytes([0xC5, 0xF8 | low]) for low in range(8)]
    starts += [
        bytes([0xC4, 0xE0 | m, w | 0x78 | low]) for m, w, low in product((1, 2, 3), (0, 128), range(8))
    ]
    for m, w, prefix, last in product((1, 2, 3, 5, 6), (0, 128), range(4), (0x09, 0x29, 0x49, 0x18)):
        starts.append(bytes([0x62, 0xF0 | m, w | 0x7C | prefix, last]))
    for start, opcode in product(starts, range(256)):
        for form in (0x05, 0xC0, chance.randrange(256)):
            yield start + bytes([opcode, form]) + chance.randbytes(32)
    for start, form in product(
        (b"\x0f\x01", b"\x0f\xae", b"\xf3\x0f\xae", b"\x0f\xc7", b"\x48\x0f\xc7"), range(256)
    ):
        yield start + bytes([form]) + chance.randbytes(32)
    for opcode, form in product((*range(0xD8, 0xE0), 0xC6, 0xC7, 0xF6, 0xF7, 0xFE, 0xFF), range(256)):
        yield bytes([opcode, form]) + chance.randbytes(32)


@pytest.mark.parametrize("model", ["qemu64", "SandyBridge", "Icelake-Server"])
def test_the_decoder_agrees_with_iced(program, model):
    features, actions, valid, codes = parse_cpu(model).features, {}, 0, list(samples())
    for code, found in zip(codes, decode(program, model, codes), strict=True):
        expected = Decoder(64, code).decode()
        if expected.is_invalid:
            continue
        valid += 1
        where = f"{code[: len(expected)].hex()} {expected}"
        if expected.code not in actions:
            actions[expected.code] = action_for(expected.code, features)
        assert (found.length, found.action) == (len(expected), actions[expected.code]), where
        assert found.rip_relative == expected.is_ip_rel_memory_operand or expected.op_count == 0, where
        if found.rip_relative and expected.op_count:
            assert (found.length + found.displacement - expected.ip_rel_memory_address) % 2**32 == 0, where
        assert found.flow in FLOWS.get(expected.flow_control, {found.flow}), where
        if found.flow in (JUMP, BRANCH, COUNTED_BRANCH, CALL):
            assert (found.length + found.immediate) % 2**64 == expected.near_branch_target, where
    assert valid > 25_000


@pytest.mark.parametrize(
    "code",
    ["d51001c0", "62f47c1801c0", "62f97c4858c0", "c4e77bf8c0", "0f38ffc0"],
    ids=["REX2", "APX map 4", "APX register", "VEX map 7", "unassigned"],
)
def test_what_iced_does_not_know_traps_under_the_newest_model(program, code):
    assert decode(program, "GraniteRapids", [bytes.fromhex(code) + bytes(32)])[0].action == Action.TRAP


def damage(original, chance):
    damaged = bytearray(original[: chance.choice([None] * 9 + [chance.randint(1, len(original))])])
    for _ in range(chance.randint(1, chance.choice([4, 40]))):  # An ELF file's headers are at both ends.
        place = chance.choice([chance.randrange(1000), -chance.randrange(2000), chance.randrange(1 << 20)])
        damaged[place % len(damaged)] = chance.choice([0, 1, 255, chance.randrange(256)])
    return bytes(damaged)


@pytest.mark.parametrize("target", fuzzing.SHARES)
def test_a_reader_survives_damaged_input(program, seeds, target):
    chance = random.Random(0)
    inputs = seeds[target] + [damage(chance.choice(seeds[target]), chance) for _ in range(ROUNDS[target])]
    assert len(fuzzing.replay(program, target, inputs)) == len(inputs)


@pytest.mark.parametrize("name", sorted(path.name for path in (fuzzing.FUZZ / "findings").iterdir()))
def test_what_the_fuzzer_found_stays_mended(program, name):
    content = (fuzzing.FUZZ / "findings" / name).read_bytes()
    assert len(fuzzing.replay(program, name.partition("-")[0], [content])) == 1
