"""The `SuiteRunner` type: what runs the tests of a suite, such as pytest.

It must leave a record of each test, in the form that cell/suite.py describes. It writes that to the file
named by HWMATRIX_TEST_RECORD as the tests run, or gives it afterwards with `read_results`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from hwmatrix.isa.arch import Arch
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.starter import Starter

Step = Sequence[object]
"""One line of the record of the tests."""


class SuiteFiles(Protocol):
    """The user's files that a suite finds at paths.WORKING_FOLDER."""

    @property
    def top(self) -> Path:
        """The folder on the host that they are a copy of: the project's, or else the scenario's."""

    def digest(self) -> str:
        """Return a hash that changes whenever they do."""

    def copy_to(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class SuiteOrder:
    """A suite, and the kind of cell that it is prepared for."""

    reproducer: Reproducer
    files: SuiteFiles
    framework: Layer
    system: Layer
    arch: Arch
    runtime_version: str
    """The version of the cell's runtime that compiles for it on the host. It is never `system`."""


@dataclass(frozen=True)
class SuiteCell:
    """A cell that is about to start, or that has just ended."""

    reproducer: Reproducer
    framework: Layer
    built: Layer | None
    """What the runner's `layer` gave. The cell has it at paths.REPRODUCER."""
    writable: Path
    """The folder on the host that has the cell's writable folders, such as /cell and /tmp."""

    def on_host(self, path_in_cell: str) -> Path:
        return self.writable / path_in_cell.lstrip("/")


class DeadProcess(NamedTuple):
    pid: int
    signal: str
    program: str


class Ending(NamedTuple):
    """How a runner's command ended."""

    exit_code: int | None
    """It is None if the command was stopped at a limit."""
    output: str
    deaths: Sequence[DeadProcess]


class SuiteRunner(ABC):
    name: str
    """The value of `suite.runner` in a scenario."""
    package: str | None = None
    """What a recipe must install for it, if anything. The runner's name is a part of that package's."""
    other_packages: Collection[str] = ()
    """Parts of the names of packages that will do as well."""
    needed_keys: Collection[str] = ()
    optional_keys: Collection[str] = ()
    """These two list those keys of a suite that not every runner takes."""
    settings_files: Sequence[str] = ()
    """The files that it looks for in its working folder."""

    def find_settings(self, folders: Sequence[Path]) -> Iterable[Path]:
        """Find the settings files that it reads in the folders above some tests, given the nearest first."""
        return ()

    def layer(self, layers: LayerStore, order: SuiteOrder) -> Layer | None:
        """Return a layer with what must be built for a suite, if anything."""
        return None

    @abstractmethod
    def command(self, reproducer: Reproducer, arch: Arch) -> list[str]: ...

    def environment(self, reproducer: Reproducer) -> dict[str, str]:
        """Return the further variables that it needs in a cell."""
        return {}

    def prepare(self, cell: SuiteCell) -> None:
        """Adjust the cell's copy of the suite's files. It may fill the empty paths.SUITE_SUPPORT."""
        return

    def read_results(self, cell: SuiteCell, ending: Ending) -> Iterable[Step] | None:
        """Return the record of the tests, unless it was written in the cell."""
        return None

    def advice_on_start(self, output: str) -> str | None:
        """Read the output of a start that ran no test, and say what the recipe lacks, if that was why."""
        return None

    def most_failures(self, arguments: Sequence[str]) -> int | None:
        """Read from a suite's arguments after how many failed tests it is to stop."""
        return None

    def recognise_project(self, folder: Path) -> Starter | None:
        """Say what `init` writes for a project whose cells have no runtime, if it is one for this runner."""
        return None

    def build_environment(
        self, layers: LayerStore, folder: Path, arch: Arch, arguments: Sequence[str]
    ) -> dict[str, str]:
        """Return the variables for a command of a recipe's `build` that starts with the runner's name.

        The command runs in `folder`, and is to build for `arch`.
        """
        return {}
