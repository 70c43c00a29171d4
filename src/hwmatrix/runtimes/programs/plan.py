"""Writes the plan for runtimes/c/driver, which runs test programs in a cell."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths

_DRIVER, _PLAN = "test-driver", "plan"
COMMAND = (f"{paths.REPRODUCER}/{_DRIVER}", f"{paths.REPRODUCER}/{_PLAN}")


class TestProgram(NamedTuple):
    """A program with tests in it. Its paths are those in a cell."""

    dialect: Literal["go", "libtest", "exit", "panic", "settled"]
    """How it reports its tests. With `exit`, it is one test, which must exit with 0, and with `panic`,
    must not. A `settled` test runs nothing: its `command` is its outcome, its message and its report.
    """
    label: str
    """How the names of its tests start."""
    folder: str
    command: Sequence[str]
    variables: Mapping[str, str] = {}
    runs_alone: bool = False


def driver_for(arch: Arch) -> Path:
    driver = Path(__file__).parent.parent / "c" / "bin" / f"{_DRIVER}-{arch.qemu_name}"
    if not driver.exists():
        raise CellError("the test driver is compiled when hwmatrix is installed; run `pip install -e .`")
    return driver


def write_plan(layer: Path, arch: Arch, programs: Sequence[TestProgram], links: Mapping[str, str]) -> None:
    """Put the driver and its plan into a layer's folder. `links` are made in the cell before any program."""
    labels = [program.label for program in programs]
    if twice := next((label for label in labels if labels.count(label) > 1), None):
        raise CellError(f"two test programs are both called {twice}")
    Path(shutil.copy(driver_for(arch), layer / _DRIVER)).chmod(0o755)
    (layer / _PLAN).write_bytes(b"".join(os.fsencode(word) + b"\0" for word in _words(programs, links)))


def _words(programs: Sequence[TestProgram], links: Mapping[str, str]) -> Iterator[str]:
    for link in links.items():
        yield from ("link", *link)
    for program in programs:
        yield from ("program", program.dialect, program.label, program.folder)
        yield from ["alone"] * program.runs_alone
        for word in program.command:
            yield from ("word", word)
        for name, value in program.variables.items():
            yield from ("variable", f"{name}={value}")
