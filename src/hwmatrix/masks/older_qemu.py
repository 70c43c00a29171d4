"""The QEMU mask with QEMU 7.2. Unlike later ones, it can give Arm programs larger pages than the host's."""

import shutil

from hwmatrix.isa.arch import Cpu
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.debian import fetch_package
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.masks.qemu import QemuMask

_SUITE = "bookworm"
_MODELS = {
    "cortex-a35": 0x411FD040,
    "cortex-a53": 0x410FD034,
    "cortex-a57": 0x411FD070,
    "cortex-a72": 0x410FD083,
    "cortex-a76": 0x414FD0B1,
    "neoverse-n1": 0x414FD0C1,
}
"""The Arm models that it has, with the value of each one's identification register, MIDR_EL1.

Its a64fx is left out, since that runs some instructions of SVE2, which the real CPU lacks.
"""


class OlderQemuMask(QemuMask):
    def refusal(self, cpu: Cpu) -> str | None:
        if cpu.name not in _MODELS:
            return f"QEMU 7.2, which has no {cpu.name}; it has {', '.join(_MODELS)}"
        return None

    def cpuinfo(self, cpu: Cpu, processors: int) -> str:
        """Write what later releases write themselves. This one would show the host's."""
        midr = _MODELS[cpu.name]
        features = " ".join(name for name in cpu.arch.features if name in cpu.features)
        return "".join(
            f"processor\t: {number}\nBogoMIPS\t: 100.00\nFeatures\t: {features}\n"
            f"CPU implementer\t: {midr >> 24:#04x}\nCPU architecture: 8\n"
            f"CPU variant\t: {midr >> 20 & 0xF:#x}\nCPU part\t: {midr >> 4 & 0xFFF:#05x}\n"
            f"CPU revision\t: {midr & 0xF}\n\n"
            for number in range(processors)
        )

    def layers(self, layers: LayerStore, cpu: Cpu) -> dict[str, Layer]:
        program = f"qemu-{cpu.arch.qemu_name}"

        def fill(build: Build) -> None:
            root = fetch_package(build, _SUITE, HOST_ARCH, "qemu-user-static", "qemu")
            shutil.copy(root / "usr" / "bin" / f"{program}-static", build.files / program)

        return {paths.QEMU: layers.layer("qemu", "QEMU 7.2", [_SUITE, program], fill)}
