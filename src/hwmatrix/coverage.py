"""The contents of coverage.json: which functions that use a feature above the baseline ran, and where."""

from dataclasses import dataclass
from typing import Literal

from pydantic import AwareDatetime, BaseModel


class Shipper(BaseModel, frozen=True):
    """A package that ships a library."""

    name: str
    """As `resolved` names it."""
    version: str
    sha256: str
    file: str | None = None
    """The name of its wheel or jar."""
    is_own: bool = True
    """Whether it is the framework itself, and not one of its dependencies."""


class Library(BaseModel):
    """One build of a native file."""

    file: str
    """Its name within its package."""
    sha256: str
    arch: str
    packages: list[Shipper] = []
    cpus: dict[str, list[str]] = {}
    """The values of `cpu` whose cells had it, each with the features that they proved."""
    was_loaded: bool = False
    needs: list[str] = []
    """The features that it always uses while it loads."""
    trouble: str | None = None
    """Why some of its code may have run unseen, or may be missing from `functions`."""

    def absorb(self, other: "Library") -> None:
        """Add what other cells have shown of the same bytes."""
        self.packages = list(dict.fromkeys([*self.packages, *other.packages]))
        self.cpus |= other.cpus
        self.was_loaded |= other.was_loaded
        self.trouble = self.trouble or other.trouble


@dataclass(slots=True)
class Function:
    """A function that uses a feature above the baseline. A large library has hundreds of thousands."""

    file: str
    library: int
    """Its place in `libraries`."""
    name: str
    """Its symbol, or else its offset."""
    offset: str
    """Its address in the file, as a disassembler shows it."""
    features: tuple[str, ...]
    ran_on: tuple[str, ...] = ()
    features_ran: tuple[str, ...] = ()
    """Those of its features of which one of its instructions ran."""


class Coverage(BaseModel):
    version: Literal[1] = 1
    covered_runs: list[AwareDatetime] = []
    """When each run started that it covers. This ties it to its results.json."""
    libraries: list[Library] = []
    functions: list[Function] = []
