"""Finds the verdicts and the packages that differ between two sets of results."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from hwmatrix.analysis.consistency import build, packages
from hwmatrix.results import BROKE, OBSERVED, WORKED, Package, Results, Verdict

ChangeKind = Literal["broke", "mended", "untested", "added", "other"]
TITLES: dict[ChangeKind, str] = {
    "broke": "Broke",
    "mended": "Mended",
    "untested": "No longer tested",
    "added": "Newly tested",
    "other": "Changed otherwise",
}


class Change(BaseModel):
    id: str
    before: Verdict | None
    after: Verdict | None

    def __str__(self) -> str:
        return f"{self.before or 'no result'} → {self.after or 'no result'}"


class Dependency(BaseModel):
    name: str
    layer: str | None
    """It is None if the layer itself is new or gone, as after a framework's upgrade."""
    before: list[str]
    after: list[str]


Changes = dict[ChangeKind, list[Change]]


def verdicts_of(results: Results) -> dict[str, Verdict]:
    return {cell.id: cell.verdict for cell in results.cells}


def changed_cells(before: Mapping[str, Verdict], after: Mapping[str, Verdict]) -> Changes:
    changes: Changes = {kind: [] for kind in TITLES}
    for name in {**after, **before}:
        old, new = before.get(name), after.get(name)
        if old != new:
            changes[_kind(old, new)].append(Change(id=name, before=old, after=new))
    return changes


def changed_dependencies(before: Results, after: Results) -> list[Dependency]:
    sides = packages(before), packages(after)
    shared = {layer for layer, _ in sides[0]} & {layer for layer, _ in sides[1]}
    builds: dict[tuple[str, str], tuple[list[Package], list[Package]]] = defaultdict(lambda: ([], []))
    for side, found in enumerate(sides):
        for (layer, name), its_builds in found.items():
            builds[name, layer if layer in shared else ""][side].extend(its_builds)
    return [
        Dependency(name=name, layer=layer or None, before=_builds(old), after=_builds(new))
        for (name, layer), (old, new) in sorted(builds.items())
        if {(each.version, each.sha256) for each in old} != {(each.version, each.sha256) for each in new}
    ]


def _builds(found: list[Package]) -> list[str]:
    return sorted(set(map(build, found)))


def _kind(old: Verdict | None, new: Verdict | None) -> ChangeKind:
    if new not in OBSERVED:
        return "untested" if old in OBSERVED else "other"
    if old not in OBSERVED:
        return "added"
    if new in BROKE and (old in WORKED or old is Verdict.KNOWN):
        return "broke"
    return "mended" if new in WORKED and old in BROKE else "other"
