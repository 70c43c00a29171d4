"""Finds the x86 model, with features switched on or off, that is nearest to a user's machine."""

import re
from collections.abc import Sequence, Set

from hwmatrix.isa.arch import Arch, Cpu, FlagsState, Match
from hwmatrix.isa.x86_64.features import NEEDLESS, OTHER_SPELLINGS, X86_FEATURES
from hwmatrix.isa.x86_64.models import measured_models

_FOR_THE_KERNEL = {
    "monitor",
    "pcid",
    "x2apic",
    "invpcid",
    "smep",
    "smap",
    "pku",
    "xgetbv1",
    "syscall",
    "nx",
    "lm",
}
# Only these features decide which programs run.
_INSTRUCTIONS = frozenset(X86_FEATURES[X86_FEATURES.index("pni") :]) - NEEDLESS - _FOR_THE_KERNEL
# Every JVM names these if the CPU has them. That it does not name another feature proves nothing.
_KNOWN_TO_A_JVM = frozenset(
    {
        *("pni", "ssse3", "sse4a", "sse4_1", "sse4_2", "popcnt", "avx", "avx2"),
        *("aes", "pclmulqdq", "erms", "abm", "bmi1", "bmi2", "adx"),
    }
)
_KERNELS_OWN = ("constant_tsc", "rep_good", "nopl", "xtopology", "cpuid")
_LAST_FLAGS = (
    *("fsrm", "md_clear", "flush_l1d", "arch_capabilities", "spec_ctrl", "intel_stibp"),
    *("smca", "sme", "sev", "sev_es", "debug_swap"),
)
_JVM_LINE = re.compile(r"\bCPU: ?total \d+ .*")
_JVM_SPELLINGS = {name.replace("_", ""): name for name in X86_FEATURES} | OTHER_SPELLINGS


def match_flags(arch: Arch, flags: frozenset[str], text: str) -> Match | None:
    return _nearest(arch, text, flags & _INSTRUCTIONS, _INSTRUCTIONS) if "sse2" in flags else None


def state_of_flags(flags: Sequence[str]) -> FlagsState:
    """Tell from the kernel's fixed order of flags whether a list is complete.

    The kernel prints `lm`, then flags of its own, SSE3 to AVX, `lahf_lm`, AVX2 with its generation,
    `xsaveopt`, and last the newest extensions. A list that someone typed is taken as it is.
    """
    present = set(flags)
    if "fpu" not in present or present.isdisjoint({"vme", "de", "pse", "msr"}):
        return "whole"
    if "lm" not in present:
        return "cut"
    if present.isdisjoint(_KERNELS_OWN):
        return "unsure"
    if "lahf_lm" not in present and (
        "ssse3" in present or present.isdisjoint({"hypervisor", "3dnow", "cid"})
    ):
        return "cut"
    if "fma" in present and present.isdisjoint({"xsaveopt", "fma4", "arat"}):
        return "cut"
    is_older_than_avx = present.isdisjoint({"xsave", "rdrand", "3dnowext", "mmxext"})
    is_older_than_adx = "xsaveopt" in present and present.isdisjoint({"adx", "rdseed"})
    return "whole" if is_older_than_avx or is_older_than_adx or flags[-1] in _LAST_FLAGS else "unsure"


def match_crash_log(arch: Arch, text: str) -> Match | None:
    line = _JVM_LINE.search(text)
    if not line or "sse2" not in line[0]:
        return None
    words = re.sub(r"[-_.\s]", "", line[0].lower()).split(",")
    listed = _INSTRUCTIONS.intersection(map(_JVM_SPELLINGS.get, words))
    return _nearest(arch, text, listed, _KNOWN_TO_A_JVM | listed)


def _nearest(arch: Arch, text: str, present: Set[str], covered: Set[str]) -> Match:
    """Match a machine that has the `present` features, and lacks the rest of those that are `covered`."""
    emulated = arch.cpu("max", {}).features
    cpu = _with_features(arch, text, present & emulated, covered, emulated)
    silent = (cpu.features & _INSTRUCTIONS) - covered
    whole = None
    if present - emulated:
        whole = _with_features(arch, text, present, covered | (_INSTRUCTIONS - emulated), emulated)
        silent = (whole.features & _INSTRUCTIONS) - covered
    differences = {
        "QEMU cannot emulate": present - emulated,
        f"the log is silent on these, which follow {(whole or cpu).name.partition(',')[0]}:": silent,
    }
    return Match(cpu, differences, whole=whole)


def _with_features(arch: Arch, text: str, wanted: Set[str], covered: Set[str], emulated: Set[str]) -> Cpu:
    """Take the nearest model, and switch those of the `covered` features that differ.

    One feature that QEMU cannot emulate is always spelled out, so the name is never that of a plain model.
    """
    models = measured_models()
    vendor = re.search("GenuineIntel|AuthenticAMD", text)
    candidates = [name for name in models if not re.search(r"-v\d|IB|TSX|max|kvm", name)]
    if wanted <= emulated:
        candidates = [name for name in candidates if not models[name].missing]

    def distance(name: str) -> tuple[int, bool]:
        other_vendor = vendor is not None and models[name].vendor != vendor[0]
        return len((arch.cpu(name, {}).features & covered) ^ wanted) + 4 * other_vendor, other_vendor

    base = arch.cpu(min(candidates, key=distance), {})
    switches = {name: False for name in X86_FEATURES if name in (base.features & covered) - wanted}
    spelled_out = [name for name in X86_FEATURES if name in wanted - emulated][:1]
    switches |= {name: True for name in X86_FEATURES if name in wanted - base.features or name in spelled_out}
    return arch.cpu(base.name, switches)
