"""Turns what a reporter pasted (lscpu, /proc/cpuinfo or hs_err) into the nearest CPU mask."""

import re
from dataclasses import dataclass

from hwmatrix.isa.cpu import Cpu, arm_models, models, parse_cpu
from hwmatrix.isa.features import ARM_FEATURES, NEEDLESS, X86_FEATURES, parse_feature

# Only these decide which programs run. The rest of a flags line serves the kernel.
_INSTRUCTIONS = (
    frozenset(X86_FEATURES[X86_FEATURES.index("pni") :])
    - NEEDLESS
    - {
        *("monitor", "pcid", "x2apic", "invpcid", "smep", "smap", "pku", "xgetbv1", "syscall", "nx", "lm"),
    }
)
# What every JVM names in its own line. It is silent about the others, so there they prove nothing.
_KNOWN_TO_A_JVM = frozenset(
    [
        "pni",
        "ssse3",
        "sse4a",
        "sse4_1",
        "sse4_2",
        "popcnt",
        "avx",
        "avx2",
        "aes",
        "pclmulqdq",
        "erms",
        "abm",
        "bmi1",
        "bmi2",
        "adx",
    ]
)
# lscpu translates its labels, so a line is also known by its first flag. Folded lines follow it.
_FLAGS = re.compile(
    r"(?:\b(?:flags|features)[ \t]*:|(?=\bfpu \w|\bfp asimd))(.*(?:\n[ \t>]*[a-z0-9_][a-z0-9_ \t]*$)*)",
    re.I | re.M,
)
_JVM_LINE = re.compile(r"\bCPU: ?total \d+ .*")


@dataclass(frozen=True)
class Match:
    cpu: Cpu
    caveats: list[str]
    """How the mask differs from the machine."""


def match_machine(text: str) -> Match:
    """Raises ValueError if the text lists no CPU features."""
    for flags in _FLAGS.finditer(text):
        words = _words(flags[1])
        if "sse2" in words:
            return _match_x86(text, words & _INSTRUCTIONS, _INSTRUCTIONS)
        if "asimd" in words:
            return _match_arm(words.intersection(ARM_FEATURES))
    line = _JVM_LINE.search(text)
    if line and "sse2" in line[0]:
        listed = {_as_feature(word) for word in re.split(r",\s*", line[0])} & _INSTRUCTIONS
        return _match_x86(text, listed, _KNOWN_TO_A_JVM | listed)
    raise ValueError(
        "it lists no CPU features; it needs the `Flags` line of lscpu, the `flags` or `Features` line of"
        " /proc/cpuinfo, or the `CPU:` line of an x86 hs_err, in UTF-8"
    )


def _words(flags: str) -> frozenset[str]:
    """lscpu folds a long line, and may do so in the middle of a word."""
    words: list[str] = []
    for line in flags.lower().replace(">", " ").splitlines():
        own = line.split()
        if words and own and words[-1] + own[0] in (*X86_FEATURES, *ARM_FEATURES):
            own[0] = words.pop() + own[0]
        words += own
    return frozenset(words)


def _as_feature(word: str) -> str:
    try:
        return parse_feature(word)
    except ValueError:  # Such as `vzeroupper`, which is no feature.
        return word


def _match_x86(text: str, has: frozenset[str] | set[str], shown: frozenset[str]) -> Match:
    emulated = parse_cpu("max").features
    wanted = has & emulated
    vendor = re.search("GenuineIntel|AuthenticAMD", text)
    candidates = [name for name, model in models().items() if not re.search(r"-v\d|IB|TSX|max|kvm", name)]
    candidates = [name for name in candidates if not models()[name].missing]

    def distance(name: str) -> tuple[int, bool]:
        other_vendor = vendor is not None and models()[name].vendor != vendor[0]
        return len((parse_cpu(name).features & shown) ^ wanted) + 4 * other_vendor, other_vendor

    base = parse_cpu(min(candidates, key=distance))
    edits = [f"-{name}" for name in X86_FEATURES if name in (base.features & shown) - wanted]
    edits += [f"+{name}" for name in X86_FEATURES if name in wanted - base.features]
    caveats = {
        "QEMU cannot emulate": has - wanted,
        f"the log is silent on these, which follow {base.name}:": (base.features & _INSTRUCTIONS) - shown,
    }
    return Match(parse_cpu(",".join([base.name, *edits])), _spell(caveats))


def _match_arm(has: frozenset[str]) -> Match:
    """An Arm model's features are fixed. Having too many would hide a crash, so that weighs more."""
    has -= {"evtstrm", "ssbs"}  # The kernel's, and never reported by QEMU.
    cpu = min(map(parse_cpu, arm_models()), key=lambda c: (len(c.features - has), len(has - c.features)))
    return Match(cpu, _spell({"the mask lacks": has - cpu.features, "the mask adds": cpu.features - has}))


def _spell(caveats: dict[str, frozenset[str] | set[str]]) -> list[str]:
    return [f"{what} {' '.join(sorted(features))}" for what, features in caveats.items() if features]
