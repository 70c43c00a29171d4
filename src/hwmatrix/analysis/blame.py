"""Which axis matters: the smallest condition that sets each failure's cells apart from the rest."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.results import BROKE, OBSERVED, WORKED, CellResult, Diagnosis, Kind, Verdict

_NOUNS = {"cpu": "the CPU", "jdk": "the JDK", "cuda": "CUDA", "python": "the Python version", "os": "the OS"}

Condition = dict[str, set[str | None]]


@dataclass(frozen=True)
class Separation:
    scenario: str
    failure: str
    cells: Sequence[str]
    sentence: str
    """Such as "cpu lacks avx; the JDK makes no difference"."""


def separate_failures(cells: Sequence[CellResult]) -> list[Separation]:
    """One for each distinct failure of each scenario. Cells that did not run count for nothing."""
    ran: dict[str, list[CellResult]] = defaultdict(list)
    groups: dict[tuple[str, str], list[tuple[CellResult, str]]] = defaultdict(list)
    for cell in cells:
        if cell.verdict in OBSERVED:
            ran[cell.scenario].append(cell)
        if cell.verdict in BROKE and cell.diagnosis:
            failure = _failure(cell.diagnosis)
            groups[cell.scenario, _known_reason(cell, cell.diagnosis) or failure].append((cell, failure))
    separations = []
    for (scenario, _), group in groups.items():
        failed, name = [cell for cell, _ in group], " or ".join(sorted({failure for _, failure in group}))
        separations.append(
            Separation(scenario, name, [cell.id for cell in failed], _sentence(failed, ran[scenario]))
        )
    return separations


def _known_reason(cell: CellResult, diagnosis: Diagnosis) -> str:
    """One known entry is one failure, however it shows: a corrupted heap may abort or segfault."""
    explained = cell.verdict is Verdict.KNOWN and diagnosis.summary.rstrip(".") not in cell.reason
    return cell.reason if explained else ""


def _failure(diagnosis: Diagnosis) -> str:
    """The same across versions and CPUs, which move the offset and change the first fault."""
    if diagnosis.kind in (Kind.EXCEPTION, Kind.UNKNOWN):
        return re.sub(r"0x[0-9a-f]+|(?<=\w)@[0-9a-f]+", "…", diagnosis.summary)
    if diagnosis.library and diagnosis.kind not in (Kind.HEAP_CORRUPTION, Kind.SEGFAULT):
        name = re.sub(r"(-[0-9a-f]{8}\S*|\.cpython-\S*|\.abi3)?\.so\b.*", "", diagnosis.library)
        return f"{diagnosis.kind}{':' if diagnosis.kind is Kind.MISSING_LIBRARY else ' in'} {name}"
    return diagnosis.kind


def _sentence(failed: Sequence[CellResult], ran: Sequence[CellResult]) -> str:
    ids = {cell.id for cell in failed}
    rest = [cell for cell in ran if cell.id not in ids]
    axes = list(dict.fromkeys(axis for cell in ran for axis in cell.axes))
    conditions, opening = _smallest_conditions(failed, rest, axes), ""
    if not conditions:  # Another failure may have come first in some cells, and hidden this one.
        rest, opening = [cell for cell in rest if cell.verdict in WORKED], "other failures aside, "
        conditions = _smallest_conditions(failed, rest, axes)
    if not conditions:
        return "no simple condition on the axes sets these cells apart"

    described = [" and ".join(_describe(axis, each, failed, rest) for axis in each) for each in conditions]
    parts = [opening + (", or else ".join(described) or "it fails in every cell that ran")]
    if len(conditions) > 1:
        parts.append("the cells that ran do not tell which")
    idle = [
        _NOUNS.get(axis, f"the {axis} version")
        for axis in axes
        if not any(axis in each for each in conditions) and _was_varied(axis, failed, ran)
    ]
    if idle:
        subjects = " and ".join(filter(None, (", ".join(idle[:-1]), idle[-1])))
        parts.append(f"{subjects} {'makes' if len(idle) == 1 else 'make'} no difference")
    return "; ".join(parts)


def _smallest_conditions(
    failed: Sequence[CellResult], rest: Sequence[CellResult], axes: list[str]
) -> list[Condition]:
    values = {axis: {cell.axes.get(axis) for cell in failed} for axis in axes}
    for size in range(len(axes) + 1):
        candidates = ({axis: values[axis] for axis in chosen} for chosen in combinations(axes, size))
        if found := [each for each in candidates if not any(_holds(each, cell) for cell in rest)]:
            return [each for each in found if all(None not in allowed for allowed in each.values())]
    return []


def _holds(condition: Condition, cell: CellResult) -> bool:
    return all(cell.axes.get(axis) in allowed for axis, allowed in condition.items())


def _was_varied(axis: str, failed: Sequence[CellResult], ran: Sequence[CellResult]) -> bool:
    """It failed on several values, and no change of this axis alone ever changed the outcome."""

    def others(cell: CellResult) -> frozenset[tuple[str, str]]:
        return frozenset(item for item in cell.axes.items() if item[0] != axis)

    ids, failing = {cell.id for cell in failed}, set(map(others, failed))
    changed = any(others(cell) in failing for cell in ran if cell.id not in ids and cell.verdict in WORKED)
    return len({cell.axes[axis] for cell in failed if axis in cell.axes}) > 1 and not changed


def _describe(
    axis: str, condition: Condition, failed: Sequence[CellResult], rest: Sequence[CellResult]
) -> str:
    if axis == "cpu":
        others = {name: allowed for name, allowed in condition.items() if name != axis}
        spared = [_features(cell) for cell in rest if _holds(others, cell)]
        lacking = frozenset.intersection(*spared).difference(*map(_features, failed))
        # Models differ in many features. Name one only if it is the only one, or if a fault shows it.
        shown = lacking & {cell.diagnosis.feature for cell in failed if cell.diagnosis}
        if shown or len(lacking) == 1:
            return f"cpu lacks {' and '.join(sorted(shown or lacking))}"
    return f"{axis} is {' or '.join(dict.fromkeys(cell.axes[axis] for cell in failed))}"


def _features(cell: CellResult) -> frozenset[str]:
    """From the proof, since the results may come from another host."""
    proof = cell.proof.get("cpu")
    if isinstance(proof, dict) and isinstance(seen := proof.get("cpuinfo"), str):
        return frozenset(seen.split())
    try:
        return frozenset() if cell.axes["cpu"] == "host" else parse_cpu(cell.axes["cpu"]).features
    except ValueError:
        return frozenset()
