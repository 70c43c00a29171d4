"""The support table for release notes. It claims only what the cells show."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel

from hwmatrix.analysis.provenance import cpu_proof
from hwmatrix.analysis.wording import join_words
from hwmatrix.base.text import count
from hwmatrix.results import BROKE, OBSERVED, WORKED, CellResult

_NAMES = {"cpu": "CPU", "cuda": "CUDA", "jdk": "JDK", "python": "Python", "os": "OS"}

Value = tuple[str, str]
"""An axis and a value on it."""
ByAxis = dict[str, list[str]]


class Support(BaseModel):
    framework: str
    summary: str
    needs: list[str]
    """CPU features."""
    passed: ByAxis
    failed: ByAxis
    """The values that a scenario always fails on, though it passes with only that value changed."""
    other_failures: list[str]

    @property
    def passed_text(self) -> str:
        return " · ".join(_describe(self.passed))

    @property
    def failed_text(self) -> str:
        return " · ".join([*(f"on {text}" for text in _describe(self.failed)), *self.other_failures])


def support_table(cells: Iterable[CellResult]) -> list[Support]:
    by_framework: dict[str, list[CellResult]] = defaultdict(list)
    for cell in cells:
        by_framework[cell.axes.get("framework", "")].append(cell)
    return [_support(framework, its_cells) for framework, its_cells in by_framework.items()]


def _support(framework: str, cells: Sequence[CellResult]) -> Support:
    """A stored result is no evidence, and a simulated one is none of what works."""
    fresh = [cell for cell in cells if cell.verdict in OBSERVED and not cell.cached]
    by_scenario: dict[str, list[CellResult]] = defaultdict(list)
    for cell in fresh:
        by_scenario[cell.scenario + " (simulated CUDA)" * cell.simulated].append(cell)

    blamed: set[Value] = set()
    needs: set[str] = set()
    others: dict[str, str] = {}
    for scenario, its_cells in by_scenario.items():
        culprits = set() if its_cells[0].simulated else _culprits(its_cells)
        blamed |= culprits
        needs |= _needed_features(its_cells, culprits)
        if rest := [
            cell for cell in its_cells if cell.verdict in BROKE and culprits.isdisjoint(_values(cell))
        ]:
            others[scenario] = f"{scenario} in {len(rest):,} of {count(len(its_cells), 'cell')}"

    worked = [cell for cell in fresh if cell.verdict in WORKED and not cell.simulated]
    passed = _by_axis(value for cell in worked for value in _values(cell) if value not in blamed)
    failed = _by_axis(value for cell in fresh for value in _values(cell) if value in blamed)
    tried = _by_axis(value for cell in cells for value in _values(cell))
    if worked:
        phrases = [*_cpu_phrases(fresh, needs, failed), *_software_phrases(passed, failed, tried)]
    else:
        phrases = ["not shown to work" if fresh else "not tested"]
    if others:
        phrases.append(f"fails {join_words(others, 4)}")
    return Support(
        framework=framework,
        summary="; ".join(phrases) or "passes where it was tested",
        needs=sorted(needs),
        passed=passed,
        failed=failed,
        other_failures=list(others.values()),
    )


def _values(cell: CellResult) -> list[Value]:
    return [item for item in cell.axes.items() if item[0] != "framework"]


def _culprits(cells: Sequence[CellResult]) -> set[Value]:
    """Values that no passing cell has, where a cell that differs in nothing else passes."""

    def without(cell: CellResult, axis: str) -> frozenset[Value]:
        return frozenset(item for item in cell.axes.items() if item[0] != axis)

    worked = [cell for cell in cells if cell.verdict in WORKED]
    innocent = {value for cell in worked for value in _values(cell)}
    controls = {without(cell, axis) for cell in worked for axis in cell.axes}
    return {
        value
        for cell in cells
        for value in _values(cell)
        if value not in innocent and without(cell, value[0]) in controls
    }


def _needed_features(cells: Sequence[CellResult], culprits: set[Value]) -> set[str]:
    """Those that a diagnosis names, the failing CPU lacks, and each passing CPU of its kind has."""
    passing = {_features(cell) for cell in cells if cell.verdict in WORKED}
    needs = set()
    for cell in cells:
        feature = cell.diagnosis and cell.diagnosis.feature
        if feature and ("cpu", cell.axes.get("cpu")) in culprits and feature not in (own := _features(cell)):
            alike = [other for other in passing if ("sse2" in other) == ("sse2" in own)]  # x86, or not.
            if all(feature in other for other in alike):
                needs.add(feature)
    return needs


def _features(cell: CellResult) -> frozenset[str]:
    return frozenset(str(cpu_proof(cell).get("cpuid", "")).split())


def _cpu_phrases(cells: Sequence[CellResult], needs: set[str], failed: ByAxis) -> Iterator[str]:
    """A CPU that fails though it has all that is known to be needed is named, lest it be taken to work."""
    if needs:
        yield f"needs {join_words(name.upper().replace('SSE4_', 'SSE4.') for name in sorted(needs))}"
    lacking = {cell.axes.get("cpu") for cell in cells if not needs <= _features(cell)}
    if unexplained := [cpu for cpu in failed.get("cpu", ()) if cpu not in lacking]:
        yield f"not on {join_words(unexplained, 4)}"


def _software_phrases(passed: ByAxis, failed: ByAxis, tried: ByAxis) -> Iterator[str]:
    for axis in ("jdk", "python"):
        if axis in passed:
            yield f"{_NAMES[axis]} {_versions(passed[axis], tried[axis])}"
    if "none" in passed.get("cuda", ()):
        yield "runs without CUDA"
    elif "none" in failed.get("cuda", ()):
        yield "needs CUDA"
    if "os" in failed:
        yield f"not on {join_words(failed['os'], 4)}"


def _versions(passed: Sequence[str], tried: Sequence[str]) -> str:
    """A range only for three or more, with none between them that was tried and did not pass."""
    unbroken = tried.index(passed[-1]) - tried.index(passed[0]) == len(passed) - 1
    return f"{passed[0]} to {passed[-1]}" if unbroken and len(passed) > 2 else join_words(passed)


def _by_axis(values: Iterable[Value]) -> ByAxis:
    found: ByAxis = defaultdict(list)
    for axis, value in dict.fromkeys(values):
        found[axis].append(value)
    for axis in found.keys() & {"jdk", "python"}:
        found[axis].sort(key=lambda version: [int(n) for n in re.findall(r"[0-9]{1,9}", version)])
    return dict(found)


def _describe(values: ByAxis) -> list[str]:
    return [f"{_NAMES.get(axis, axis)} {join_words(each, 20)}" for axis, each in values.items()]
