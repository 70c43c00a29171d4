"""The native mask's compiled decoder agrees with iced-x86, and its scan survives damaged files."""

import ctypes
import random
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from iced_x86 import Decoder, FlowControl
from support import CHECKOUT

from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.masks.native.instructions import Action, action_for, instruction_table

pytestmark = pytest.mark.engine

SOURCES = CHECKOUT / "src" / "hwmatrix" / "masks" / "c"
NEXT, JUMP, BRANCH, COUNTED_BRANCH, CALL, INDIRECT_JUMP, INDIRECT_CALL, RETURN, KERNEL, STOP = range(10)
FLOWS = {
    FlowControl.UNCONDITIONAL_BRANCH: {JUMP},
    FlowControl.CONDITIONAL_BRANCH: {BRANCH, COUNTED_BRANCH},
    FlowControl.INDIRECT_BRANCH: {INDIRECT_JUMP, STOP},
    FlowControl.INDIRECT_CALL: {INDIRECT_CALL, STOP},
    FlowControl.NEXT: {NEXT, STOP},
}


class Instruction(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_uint8) for name in ("length", "action", "flow")),
        *((name, ctypes.c_uint8) for name in ("opcode_at", "modrm_at", "displacement_at", "repeat_at")),
        ("rip_relative", ctypes.c_bool),
        ("is_padding", ctypes.c_bool),
        ("displacement", ctypes.c_int32),
        ("immediate", ctypes.c_int64),
    ]


class Contents(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char_p), ("size", ctypes.c_size_t)]


@pytest.fixture(scope="module")
def scanner(tmp_path_factory):
    path = tmp_path_factory.mktemp("scanner") / "scanner.so"
    sources = [
        SOURCES / f"{name}.c" for name in ("decode", "file", "image", "unwind", "references", "reach", "scan")
    ]
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu.2.17", "-rtlib=none"]
    subprocess.run([*compiler, "-Os", "-shared", "-o", path, *sources, "-lpthread"], check=True, timeout=600)
    library = ctypes.CDLL(str(path))
    library.decode.restype = Instruction
    library.scan_file.restype = ctypes.c_void_p
    return library


def use_model(scanner, model, folder):
    features = parse_cpu(model).features
    (folder / "table").write_bytes(instruction_table(features))
    assert scanner.load_instruction_table(bytes(folder / "table")) & 1
    return features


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
def test_the_decoder_agrees_with_iced(scanner, model, tmp_path):
    features, actions, valid = use_model(scanner, model, tmp_path), {}, 0
    for code in samples():
        expected = Decoder(64, code).decode()
        if expected.is_invalid:
            continue
        valid += 1
        found, where = scanner.decode(code), f"{code[: len(expected)].hex()} {expected}"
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
def test_what_iced_does_not_know_traps_under_the_newest_model(scanner, code, tmp_path):
    use_model(scanner, "GraniteRapids", tmp_path)
    assert scanner.decode(bytes.fromhex(code) + bytes(32)).action == Action.TRAP


def test_a_damaged_file_does_not_crash_the_scan(scanner, tmp_path):
    use_model(scanner, "Nehalem", tmp_path)
    chance, original = random.Random(0), Path("/bin/true").read_bytes()
    for _ in range(1000):
        damaged = bytearray(original[: chance.choice([None] * 9 + [chance.randrange(1, len(original))])])
        for _ in range(chance.randrange(1, 40)):  # The headers are at both ends.
            place = chance.choice(
                [chance.randrange(1000), -chance.randrange(2000), chance.randrange(1 << 20)]
            )
            damaged[place % len(damaged)] = chance.choice([0, 1, 255, chance.randrange(256)])
        (tmp_path / "damaged").write_bytes(damaged)
        with (tmp_path / "damaged").open("rb") as file:
            assert scanner.scan_file(file.fileno(), Contents(bytes(damaged), len(damaged)))
