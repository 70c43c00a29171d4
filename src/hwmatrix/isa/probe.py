"""Reads the output of the CPU probe, the small program that asks a cell's CPU what it is."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Cpu
from hwmatrix.isa.registry import ARCHES


@dataclass(frozen=True)
class CpuReading:
    features: frozenset[str]
    """The features that CPUID announces or, on Arm, the kernel's hardware capabilities."""
    cpuinfo: frozenset[str]
    """The features that /proc/cpuinfo lists."""
    traps: frozenset[str]
    """The features whose instructions trapped when the probe ran them."""
    runs: frozenset[str]
    model: str
    emulated: bool
    native: Mapping[str, int]
    """What the probe found out about the native mask. It is empty under any other."""

    def differences_from(self, cpu: Cpu) -> list[str]:
        """List the ways in which what the probe saw is not this CPU."""
        differences = {
            "CPUID has": self.features - cpu.features,
            "CPUID lacks": cpu.features - self.features,
            "/proc/cpuinfo has": self.cpuinfo - cpu.features,
            "/proc/cpuinfo lacks": cpu.features - self.cpuinfo,
            "no trap on instructions of": self.runs - cpu.features,
        }
        return [f"{what} {' '.join(sorted(features))}" for what, features in differences.items() if features]


def read_probe(text: str) -> CpuReading:
    lines: dict[str, list[str]] = defaultdict(list)
    for line in text.split("\n"):
        key, _, value = line.partition(" ")
        lines[key].append(value)
    traps, runs = frozenset(lines["traps"]), frozenset(lines["runs"])
    identity = next(filter(None, (arch.identify(lines) for arch in ARCHES.values())), None)
    if not identity or not traps | runs:
        raise CellError(f"the proof failed: the CPU probe did not run in the cell: {text.strip()[:500]}")
    return CpuReading(
        features=identity.features,
        cpuinfo=identity.cpuinfo,
        traps=traps,
        runs=runs,
        model=identity.model,
        emulated=identity.emulated,
        native={fact: int(value) for fact, value in map(str.split, lines["native"])},
    )
