"""Reads what masks/c/probe_*.c print."""

import re
from dataclasses import dataclass

from hwmatrix.errors import CellError
from hwmatrix.isa.features import decode_cpuid, decode_hwcaps


@dataclass(frozen=True)
class CpuReading:
    features: frozenset[str]
    """From CPUID, or on Arm from the kernel's hardware capabilities."""
    cpuinfo: frozenset[str]
    traps: frozenset[str]
    runs: frozenset[str]
    model: str
    emulated: bool
    runs_shlx: bool


def read_probe(text: str) -> CpuReading:
    def all_of(key: str) -> list[str]:
        return re.findall(rf"^{key} (.*)", text, re.MULTILINE)

    def numbers(key: str) -> list[list[int]]:
        return [[int(number, 16) for number in row.split()] for row in all_of(key)]

    traps, runs = frozenset(all_of("traps")), frozenset(all_of("runs"))
    if all_of("brand") and traps | runs:
        features = decode_cpuid(
            {(leaf, subleaf): registers for leaf, subleaf, *registers in numbers("cpuid")}
        )
        cpuinfo, model, emulated = (
            all_of("cpuinfo"),
            all_of("brand")[0].strip(),
            all_of("emulated") == ["yes"],
        )
    elif all_of("midr") and traps | runs:
        features = decode_hwcaps({row[0]: row[1] for row in numbers("hwcap")})
        cpuinfo, model, emulated = all_of("Features\t:")[:1], f"MIDR {numbers('midr')[0][0]:#x}", True
    else:
        raise CellError(f"the proof failed: the CPU probe did not run in the cell: {text.strip()[:500]}")
    return CpuReading(
        features,
        frozenset(" ".join(cpuinfo).split()),
        traps - {"shlx"},
        runs - {"shlx"},
        model,
        emulated,
        "shlx" in runs,
    )
