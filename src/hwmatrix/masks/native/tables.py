"""The layer that describes one CPU model to the supervisor."""

from hwmatrix.isa.arch import Cpu
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.debian import qemu_layer
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.masks.helpers import helpers_layer
from hwmatrix.masks.native.cpuid import cpuid_table

_FORMAT = 1
"""Raise this number when the tables come out differently for the same model."""
_QEMU_TIMEOUT = 60


def usable_features(cpu: Cpu) -> frozenset[str]:
    """Return the features whose instructions may run. Protection keys are announced, but switched off."""
    return cpu.features - {"pku"}


def tables_layer(layers: LayerStore, cpu: Cpu) -> Layer:
    """Build the model's tables. CPUID's answers come from QEMU, so that both masks tell the same story."""
    qemu, helpers = qemu_layer(layers), helpers_layer(layers)

    def fill(build: Build) -> None:
        from hwmatrix.masks.native.instructions import instruction_table

        name, answers = cpu.arch.qemu_name, build.scratch / "answers"
        emulator = [f"{qemu.files}/qemu-{name}", "-cpu", str(cpu.qemu_argument)]
        with answers.open("wb") as output:
            probe = [f"{helpers.files}/probe-{name}", "--cpuid-table"]
            build.workspace.run([*emulator, *probe], output, _QEMU_TIMEOUT, env={})
        (build.files / "cpuid").write_bytes(cpuid_table(answers.read_bytes(), cpu.features, cpu.missing))
        (build.files / "instructions").write_bytes(instruction_table(usable_features(cpu)))

    inputs = [_FORMAT, cpu.qemu_argument, sorted(cpu.features), qemu.digest, helpers.digest]
    return layers.layer("tables", f"the native mask of {cpu.name}", inputs, fill)
