"""Lists x86's instruction forms from iced-x86's tables, and builds the program that runs them."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import iced_x86
from iced_x86 import Decoder, EncodingKind, MandatoryPrefix, Mnemonic, OpCodeInfo, OpCodeTableKind
from support import compile_c

EVERY_CPU_HAS = {
    *("intel8086", "intel186", "intel286", "intel386", "intel486", "x64", "fpu", "fpu287", "fpu387", "mmx"),
    *("sse", "sse2", "cmov", "cx8", "cpuid", "fxsr", "tsc", "rdpmc", "sep", "syscall", "clfsh", "pause"),
    *("multibytenop", "prefetchw"),
}
AS_IN_CPUINFO = {
    "sse3": "pni",
    "cmpxchg16b": "cx16",
    "d3now": "3dnow",
    "d3nowext": "3dnowext",
    "sha": "sha_ni",
    "avx512_ifma": "avx512ifma",
    "avx512_vbmi": "avx512vbmi",
    "hle_or_rtm": "rtm",
}
MAPS = {
    "NORMAL": 0,
    "T0F": 1,
    "T0F38": 2,
    "T0F3A": 3,
    "MAP5": 5,
    "MAP6": 6,
    "MAP8": 8,
    "MAP9": 9,
    "MAP10": 10,
}
PREFIXES = [MandatoryPrefix.P66, MandatoryPrefix.PF3, MandatoryPrefix.PF2]
SLOT = 32


@dataclass(frozen=True)
class Form:
    name: str
    code: bytes
    needs: frozenset[str]


def names(enumeration):
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


FEATURE_NAMES, TABLE_NAMES = names(iced_x86.CpuidFeature), names(OpCodeTableKind)


def starts(info):
    """Yield the ways in which an instruction may be written, up to its opcode."""
    table = MAPS[TABLE_NAMES[info.table]]
    prefix = PREFIXES.index(info.mandatory_prefix) + 1 if info.mandatory_prefix in PREFIXES else 0
    if info.encoding in (EncodingKind.VEX, EncodingKind.XOP):
        escape = 0xC4 if info.encoding == EncodingKind.VEX else 0x8F
        yield bytes([escape, 0xE0 | table, info.w << 7 | 0x78 | info.l << 2 | prefix])
    elif info.encoding == EncodingKind.EVEX:
        for opmask in (0, 1):
            yield bytes([0x62, 0xF0 | table, info.w << 7 | 0x7C | prefix, info.l << 5 | 8 | opmask])
    else:
        mandatory = (b"", b"\x66", b"\xf3", b"\xf2")[prefix]
        escape = (b"", b"\x0f", b"\x0f\x38", b"\x0f\x3a")[table]
        for size, rex in product((b"", b"\x66", b"\x67"), (b"", b"\x48")):
            yield size + mandatory + rex + escape


def encodings(info, in_memory):
    """Yield bytes that may be the instruction, with its operand at [rdi] or in a register."""
    group = info.group_index if info.is_group else 1
    if in_memory:
        operands = [bytes([group << 3 | 4, 0x27])]
    else:
        operands = [bytes([0xC0 | group << 3 | register]) for register in (2, 0, 1)]
    opcode = info.op_code.to_bytes(info.op_code_len, "big")
    for start, operand in product(starts(info), operands):
        is_3dnow = info.encoding == EncodingKind.D3NOW
        yield start + (b"\x0f" + operand + opcode if is_3dnow else opcode + operand) + bytes(8)


def needs_of(instruction, info):
    """Return the features without which a real CPU refuses the instruction."""
    is_hint = info.encoding == EncodingKind.LEGACY and info.table == OpCodeTableKind.T0F
    is_hint &= 0x18 <= info.op_code >> 8 * (info.op_code_len - 1) <= 0x1F
    if is_hint or info.mnemonic in (Mnemonic.LZCNT, Mnemonic.TZCNT):  # These become NOP, BSR and BSF.
        return frozenset()
    if info.mnemonic in (Mnemonic.LAHF, Mnemonic.SAHF):
        return frozenset({"lahf_lm"})
    listed = {FEATURE_NAMES[feature].lower() for feature in instruction.cpuid_features()}
    return frozenset(AS_IN_CPUINFO.get(name, name) for name in listed - EVERY_CPU_HAS)


@cache
def all_forms():
    """Return each form that a program may run on some CPUs, and not on others."""
    forms = {}
    for code, name in names(iced_x86.Code).items():
        info = OpCodeInfo(code)
        if not (info.is_instruction and info.mode64 and info.cpl3) or info.decoder_option or info.fwait:
            continue
        for in_memory in (False, True):
            decoded = ((each, Decoder(64, each).decode()) for each in encodings(info, in_memory))
            found = next(((each[: len(it)], it) for each, it in decoded if it.code == code), None)
            if found and (needs := needs_of(found[1], info)):
                forms.setdefault(found[0], Form(f"{name}: {found[1]}", found[0], needs))
    return list(forms.values())


def build(forms, output):
    """Compile sweep.c for these forms."""
    static = " ".join('FORM("{}")'.format(",".join(map(str, form.code))) for form in forms)
    slots = "".join(f"\\x{byte:02x}" for form in forms for byte in (form.code + b"\xc3").ljust(SLOT, b"\xcc"))
    source = f'#define FORMS {static}\n#define SLOTS "{slots}"\n'
    source += Path(__file__).with_name("sweep.c").read_text()
    flags = [
        "-nostdlib",
        "-static",
        "-mgeneral-regs-only",
        "-fasynchronous-unwind-tables",
        "-fno-stack-protector",
    ]
    return compile_c(
        source,
        output,
        *flags,
        "-isystem",
        "/usr/include",
        "-isystem",
        "/usr/include/x86_64-linux-gnu",
        target="x86_64-linux-musl",
    )
