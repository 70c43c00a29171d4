"""The features of x86 CPUs, spelled as in /proc/cpuinfo, and where CPUID reports each."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

EAX, EBX, ECX, EDX = range(4)

# (leaf, subleaf, register): the features that it holds, as `name:bit`.
_CPUID = {
    (1, 0, EDX): "fpu:0 vme:1 de:2 pse:3 tsc:4 msr:5 pae:6 mce:7 cx8:8 apic:9 sep:11 mtrr:12 pge:13 mca:14"
    " cmov:15 pat:16 pse36:17 clflush:19 mmx:23 fxsr:24 sse:25 sse2:26",
    (1, 0, ECX): "pni:0 pclmulqdq:1 monitor:3 ssse3:9 fma:12 cx16:13 pcid:17 sse4_1:19 sse4_2:20 x2apic:21"
    " movbe:22 popcnt:23 aes:25 xsave:26 avx:28 f16c:29 rdrand:30",
    (7, 0, EBX): "fsgsbase:0 bmi1:3 hle:4 avx2:5 smep:7 bmi2:8 erms:9 invpcid:10 rtm:11 avx512f:16"
    " avx512dq:17 rdseed:18 adx:19 smap:20 avx512ifma:21 clflushopt:23 clwb:24 avx512pf:26 avx512er:27"
    " avx512cd:28 sha_ni:29 avx512bw:30 avx512vl:31",
    (7, 0, ECX): "avx512vbmi:1 pku:3 avx512_vbmi2:6 gfni:8 vaes:9 vpclmulqdq:10 avx512_vnni:11"
    " avx512_bitalg:12 avx512_vpopcntdq:14 rdpid:22 movdiri:27 movdir64b:28",
    (7, 0, EDX): "fsrm:4 avx512_vp2intersect:8 serialize:14 amx_bf16:22 avx512_fp16:23 amx_tile:24"
    " amx_int8:25",
    (7, 1, EAX): "avx_vnni:4 avx512_bf16:5",
    (0xD, 1, EAX): "xsaveopt:0 xsavec:1 xgetbv1:2",
    (0x80000001, 0, ECX): "lahf_lm:0 abm:5 sse4a:6 3dnowprefetch:8 xop:11 fma4:16 tbm:21",
    (0x80000001, 0, EDX): "syscall:11 nx:20 mmxext:22 rdtscp:27 lm:29 3dnowext:30 3dnow:31",
}
CPUID_BITS = {
    name: (place, int(bit))
    for place, fields in _CPUID.items()
    for name, bit in (field.split(":") for field in fields.split())
}
X86_FEATURES = tuple(CPUID_BITS)

TRAPPING_FEATURES: dict[str, str] = tomllib.loads(Path(__file__).with_name("instructions.toml").read_text())
"""The features whose instructions trap on some CPU, oldest first, keyed by iced-x86's name for each."""

NEEDLESS = frozenset({"hle", "rtm", "xsavec"})
"""QEMU lacks these, yet a model is whole without them: microcode switches TSX off on real machines,
and XSAVEC only changes how registers are saved."""

_IRREGULAR_IN_QEMU = {
    "sse4_1": "sse4.1",
    "sse4_2": "sse4.2",
    "avx512_vbmi2": "avx512vbmi2",
    "avx512_vnni": "avx512vnni",
    "avx512_bitalg": "avx512bitalg",
}


OTHER_SPELLINGS = {
    "sse3": "pni",
    "lzcnt": "abm",
    "avx512": "avx512f",
    "aesni": "aes",
    "fma3": "fma",
    "sha": "sha_ni",
    "clmul": "pclmulqdq",
    "3dnowpref": "3dnowprefetch",
}


def qemu_spelling(feature: str) -> str:
    return _IRREGULAR_IN_QEMU.get(feature, feature.replace("_", "-"))


def decode_cpuid(leaves: Mapping[tuple[int, int], Sequence[int]]) -> frozenset[str]:
    """Return the features that CPUID announces, given its four registers for each leaf and subleaf."""
    return frozenset(
        name
        for name, ((leaf, subleaf, register), bit) in CPUID_BITS.items()
        if (leaf, subleaf) in leaves and leaves[leaf, subleaf][register] >> bit & 1
    )
