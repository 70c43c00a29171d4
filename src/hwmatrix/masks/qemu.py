"""The QEMU mask: the supervisor starts every program of the cell under QEMU's user-mode emulator."""

from hwmatrix.isa.arch import Cpu
from hwmatrix.isa.probe import CpuReading
from hwmatrix.layers import paths
from hwmatrix.layers.fetch.debian import qemu_layer
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.masks.mask import Mask


class QemuMask(Mask):
    name = "qemu"
    emulates = True

    def refusal(self, cpu: Cpu) -> str | None:
        if cpu.missing:
            return f"QEMU cannot emulate {cpu.name}: it has no {' '.join(sorted(cpu.missing))}"
        return None

    def layers(self, layers: LayerStore, cpu: Cpu) -> dict[str, Layer]:
        return {paths.QEMU: qemu_layer(layers)}

    def supervisor_arguments(self, cpu: Cpu) -> list[str]:
        return [
            *("-q", f"{paths.QEMU}/qemu-{cpu.arch.qemu_name}", "-c", str(cpu.qemu_argument)),
            *([] if cpu.arch.is_host else ["-f"]),
        ]

    def problems(self, cpu: Cpu, seen: CpuReading) -> list[str]:
        return ([] if seen.emulated else ["the probe ran outside QEMU"]) + seen.differences_from(cpu)

    def known_leak(self, cpu: Cpu, seen: CpuReading) -> str | None:
        if seen.runs_shlx and "bmi2" not in cpu.features:
            return (
                f"QEMU lets SHLX, SHRX, SARX and BZHI run on {cpu.name}, so that it did not crash proves"
                " nothing; take BMI1 away too: -bmi1,-bmi2"
            )
        return None
