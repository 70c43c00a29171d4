"""The files that the supervisor reads under the native mask: a model's tables, and the store of scans.

A scan says how one library runs under one model, and is named by their contents.
Cells see the store read-only. The supervisor leaves new scans beside its record, and they are moved into
the store when the cell has ended. Each has a checksum, so a damaged one only means another scan.
"""

import re
from contextlib import suppress
from pathlib import Path

from hwmatrix.base.workspace import Workspace
from hwmatrix.isa.arch import Cpu
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.debian import qemu_layer
from hwmatrix.layers.store import Layer, LayerStore, digest
from hwmatrix.masks.helpers import helpers_hash, helpers_layer
from hwmatrix.masks.native.cpuid import cpuid_table

NEW_SCANS = "scans"
"""The folder for new scans, within the cell's report folder."""
_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{16}")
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


def scans_folder(workspace: Workspace) -> Path:
    """Return the store's folder. Each build of the scanner has its own."""
    folder = workspace.cache / "scans" / digest(helpers_hash())
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def keep_new_scans(workspace: Workspace, report: Path) -> None:
    """Move a cell's new scans into the store. A link is passed over, as it could lead out of the cell."""
    for scan in (report / NEW_SCANS).glob("*"):
        if _NAME.fullmatch(scan.name) and scan.resolve() == scan and scan.is_file():
            with suppress(OSError):
                scan.replace(scans_folder(workspace) / scan.name)
