"""Finds the reference: the cell whose answer another cell must agree with."""

from dataclasses import replace

from hwmatrix.config.project import Project
from hwmatrix.plan.cell import Cell
from hwmatrix.plan.expansion import Expansion
from hwmatrix.quirks.registry import NO_QUIRK
from hwmatrix.results import MaskSetting


def reference_cell(project: Project, cell: Cell) -> Cell:
    """Return the same cell on the scenario's reference CPU: by default its most capable masked one.

    It is chosen from the whole matrix, so a cell has the same verdict in any selection and any shard.
    It has no quirk, or else an answer that a quirk makes wrong would agree with itself.
    """
    agree = cell.scenario.spec.agree
    mask: MaskSetting = "qemu" if cell.mask == "qemu" else "auto"  # The host may not cover the reference.
    ordinary = replace(cell, machine=replace(cell.machine, quirk=NO_QUIRK))
    described = project.cpu_files.described_cpus(project.matrix.cpus)

    def on(cpu: str) -> Cell:
        own = described.get(cpu)
        return replace(ordinary.on_cpu(cpu), mask="auto" if own else mask, described=own)  # QEMU lacks it.

    if agree and agree.reference:
        return on(agree.reference)
    others = {axis: value for axis, value in cell.axes.items() if axis != "cpu"}
    siblings = [
        on(each["cpu"])
        for combinations in Expansion(project).combinations(cell.scenario)
        for each in combinations
        if others.items() <= each.items()
    ]
    return max(siblings, key=_fitness)


def _fitness(cell: Cell) -> tuple[bool, bool, bool, int]:
    cpu = cell.machine.cpu
    return not cpu.missing, not cell.known_failures, cpu.name != "host", len(cpu.features)
