"""The native mask's side of the `Mask` type. The work in the cell is done by masks/c/native."""

from pathlib import Path

from hwmatrix.base.workspace import Workspace
from hwmatrix.isa.arch import Cpu
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.probe import CpuReading
from hwmatrix.isa.x86_64.features import TRAPPING_FEATURES
from hwmatrix.layers import paths
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.masks.mask import Mask
from hwmatrix.masks.native.cpuid import register_state
from hwmatrix.masks.native.files import NEW_SCANS, keep_new_scans, scans_folder, tables_layer, usable_features

_WITH_INSTRUCTIONS = frozenset({*TRAPPING_FEATURES.values(), "abm", "lahf_lm"})
"""The features that the host has to have itself. The others are the kernel's business, or only hints."""


class NativeMask(Mask):
    name = "native"

    def __init__(self, host: frozenset[str] | None = None) -> None:
        """`host` gives the features of the real CPU. By default they are read from /proc/cpuinfo."""
        self._host = host

    def refusal(self, cpu: Cpu) -> str | None:
        if not cpu.arch.is_host:
            return f"the native mask cannot provide {cpu.name}, which is of another architecture"
        if lacking := self.beyond_the_host(cpu):
            return f"the native mask cannot provide {cpu.name}: this host has no {' '.join(lacking)}"
        return None

    def beyond_the_host(self, cpu: Cpu) -> list[str]:
        """List the features of a model that the real CPU would have to have, and lacks."""
        host = parse_cpu("host").features if self._host is None else self._host
        if "adx" in host:  # Such a CPU runs RDSEED, even where Linux hides it because of an erratum.
            host |= {"rdseed"}
        return sorted((usable_features(cpu) & _WITH_INSTRUCTIONS) - host)

    def layers(self, layers: LayerStore, cpu: Cpu) -> dict[str, Layer]:
        return {paths.MASK_TABLES: tables_layer(layers, cpu)}

    def folders(self, workspace: Workspace) -> dict[str, Path]:
        return {paths.STORED_SCANS: scans_folder(workspace)}

    def supervisor_arguments(self, cpu: Cpu) -> list[str]:
        return ["-n", paths.MASK_TABLES, "-s", paths.STORED_SCANS, "-S", f"{paths.REPORT}/{NEW_SCANS}"]

    def keep_work(self, workspace: Workspace, report: Path) -> None:
        keep_new_scans(workspace, report)

    def problems(self, cpu: Cpu, seen: CpuReading) -> list[str]:
        if not seen.native:
            return ["the probe ran outside the native mask", *seen.differences_from(cpu)]
        expected = {
            "generated-code": (1, "generated code sees the real CPU"),
            "xgetbv": (register_state(cpu.features), "XGETBV disagrees with the model"),
            "hwcap": (1, "the auxiliary vector disagrees with CPUID"),
        }
        problems = [text for fact, (value, text) in expected.items() if seen.native.get(fact) != value]
        # VEX instructions also need XSAVE and AVX, which a model may have had switched off.
        if {"xsave", "avx"} <= cpu.features and (trapped := seen.traps & usable_features(cpu)):
            problems.append(f"a trap on instructions of {' '.join(sorted(trapped))}")
        return problems + seen.differences_from(cpu)
