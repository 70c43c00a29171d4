"""A cell, and its id."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache

from hwmatrix.axes import Runtime
from hwmatrix.config.project import Scenario
from hwmatrix.config.scenario import KnownFailure
from hwmatrix.results import PlannedCell

# These are left out of an id. The ids in stored results depend on them, so they never change.
_UNSPOKEN = {"cuda": "none", "os": "debian-13"}
_PREFIX = {"jdk": "jdk", "python": "py", "cuda": "cuda-"}


@dataclass(frozen=True, slots=True)
class Cell:
    scenario: Scenario
    axes: dict[str, str]

    @property
    def id(self) -> str:
        spoken = (
            _PREFIX.get(axis, "") + value for axis, value in self.axes.items() if _UNSPOKEN.get(axis) != value
        )
        return "__".join(map(slug, (self.scenario.name, *spoken)))

    def planned(self) -> PlannedCell:
        return PlannedCell(id=self.id, scenario=self.scenario.name, axes=self.axes)

    @property
    def runtime(self) -> Runtime:
        return "jdk" if "jdk" in self.axes else "python"

    @property
    def known_failures(self) -> list[KnownFailure]:
        values = {"scenario": self.scenario.name, **self.axes}
        return [known for known in self.scenario.spec.known if known.applies_to(values)]


@cache
def slug(text: str) -> str:
    """Safe as a shell word and in a file name. What had to be changed gets a hash, to stay unique."""
    safe = re.sub(r"[^A-Za-z0-9@+,._-]+|__+", "-", text)[:48].strip("-_")
    if safe == text:
        return text
    return f"{safe or 'x'}-{hashlib.sha256(text.encode(errors='surrogateescape')).hexdigest()[:8]}"
