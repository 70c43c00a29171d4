"""Reads the values of `--cpu`: CPU models, and files that describe machines."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from hwmatrix.config.cpu_file import CpuFiles, DescribedCpu
from hwmatrix.errors import InputError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.cpu import parse_cpu


class Machine(BaseModel):
    """One value of `--cpu`."""

    name: str
    """The value as it was typed."""
    cpu: str
    """The CPU that stands in for it. Machines with the same one share their cells."""
    caveats: list[str] = []
    """How that CPU differs from the machine."""
    added: list[str] = []
    """The features that the CPU has and the machine lacks. A pass with them proves nothing."""
    lacking: list[str] = []
    """The features that the machine has and no mask provides. A pass without them proves nothing."""
    described: DescribedCpu | None = Field(default=None, exclude=True)

    @property
    def arch(self) -> Arch:
        return parse_cpu(self.cpu).arch


def read_machines(values: Sequence[str]) -> list[Machine]:
    files, machines = CpuFiles(Path.cwd()), []
    for value in dict.fromkeys(values):
        try:
            machine = Machine(name=value, cpu=parse_cpu(files.resolve(value)).name)
        except ValueError as error:
            raise InputError(f"--cpu: {error}") from None
        if match := files.matches.get(value):
            machine.caveats = [*match.caveats, *filter(None, [match.doubt])]
            machine.added = sorted(match.added)
            machine.lacking = sorted(match.lacking)
            if match.whole:
                machine.described = DescribedCpu(machine.cpu, match.cpu.name, machine.cpu)
        machines.append(machine)
    return machines
