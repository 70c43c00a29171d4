"""The support table for release notes. It claims only what the cells show."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel

from hwmatrix.analysis.native_code import is_users_own, where_none_ran
from hwmatrix.analysis.provenance import named_cpu, proven_features
from hwmatrix.analysis.wording import qualified
from hwmatrix.axes.machine import MACHINE_AXIS
from hwmatrix.base.text import count, join_words
from hwmatrix.config.known_axes import axis_named, implied_values, known_axes
from hwmatrix.gpus.judging import Answer, worst
from hwmatrix.quirks.registry import NO_QUIRK, QUIRK_AXIS, parse_quirk
from hwmatrix.results import BROKE, OBSERVED, WORKED, CellResult
from hwmatrix.runtimes.registry import RUNTIMES
from hwmatrix.runtimes.system_runtime import SYSTEM

Value = tuple[str, str]
"""An axis and a value on it."""
Combination = tuple[Value, ...]
ByAxis = dict[str, list[str]]


class Support(BaseModel):
    framework: str
    summary: str
    needs: list[str]
    """The CPU features that it needs."""
    passed: ByAxis
    """The values that occur in `combinations`. Not every combination of them need have run."""
    combinations: list[ByAxis] = []
    """Groups of values. Within a group, every combination ran and passed."""
    failed: ByAxis
    """The values that a scenario always fails on, though it passes with only that value changed.

    A named machine needs no such control.
    """
    other_failures: list[str]
    inspected: ByAxis = {}
    """The GPUs that have each answer. Their code was read and not run, so they are in no other key."""

    @property
    def passed_lines(self) -> list[str]:
        lines = [" · ".join(_describe(group)) for group in self.combinations]
        return lines + [f"Inspected, not run: {text}" for text in _describe_gpus(self.inspected, works=True)]

    @property
    def failed_text(self) -> str:
        on_gpus = (f"inspected, not run: {text}" for text in _describe_gpus(self.inspected, works=False))
        return " · ".join(
            [*(f"on {text}" for text in _describe(self.failed)), *self.other_failures, *on_gpus]
        )


def support_table(cells: Iterable[CellResult]) -> list[Support]:
    by_framework: dict[str, list[CellResult]] = defaultdict(list)
    for cell in cells:
        by_framework[cell.axes.get("framework", "")].append(cell)
    return [_support(name, _with_same_axes(its_cells)) for name, its_cells in by_framework.items()]


def _with_same_axes(cells: Sequence[CellResult]) -> Sequence[CellResult]:
    """Spell out an optional axis in all of the cells if some have it, so that they can be compared."""
    present = {axis for cell in cells for axis in cell.shown_axes} - {MACHINE_AXIS.name}
    used = {axis: value for axis, value in implied_values().items() if axis in present}
    if not used:
        return cells
    return [cell.model_copy(update={"axes": cell.axes | (used | cell.axes)}) for cell in cells]


def _support(framework: str, cells: Sequence[CellResult]) -> Support:
    """Describe one framework version. Stored results are left out, and a simulated pass does not count."""
    inspected = _answers([cell for cell in cells if cell.inspected])
    cells = [cell for cell in cells if not cell.inspected]
    fresh = [cell for cell in cells if cell.verdict in OBSERVED and not cell.cached]
    by_scenario: dict[str, list[CellResult]] = defaultdict(list)
    for cell in fresh:
        by_scenario[cell.scenario + " (simulated CUDA)" * cell.simulated].append(cell)

    blamed: set[Value] = set()
    needs: set[str] = set()
    others: dict[str, str] = {}
    for scenario, its_cells in by_scenario.items():
        culprits: set[Value] = set()
        if not its_cells[0].simulated:
            unnamed = [cell for cell in its_cells if not cell.machine]
            culprits = _culprits(unnamed) | _failing_machines(its_cells)
            needs |= _needed_features(unnamed, culprits)
        blamed |= culprits
        if rest := [
            cell for cell in its_cells if cell.verdict in BROKE and culprits.isdisjoint(_values(cell))
        ]:
            others[scenario] = f"{scenario} in {len(rest):,} of {count(len(its_cells), 'cell')}"

    worked = [cell for cell in fresh if cell.verdict in WORKED and not cell.simulated]
    passing = [*_passing_combinations(cells, worked, blamed), *_passing_machines(cells, worked, blamed)]
    groups = _group(passing)
    passed = _by_axis(value for combination in passing for value in combination)
    failed = _by_axis(value for cell in fresh for value in _values(cell) if value in blamed)
    machines = {cell.machine for cell in fresh}
    good, bad = (
        [name for name in each.get(MACHINE_AXIS.name, ()) if name in machines] for each in (passed, failed)
    )
    if passing:
        phrases = [f"works on {join_words(good, 20)}"] if good else []
        phrases += [*_cpu_phrases(fresh, needs, failed), *_software_phrases(worked, passed, failed)]
        phrases += _own_phrases(fresh, failed)
        if len(groups) > 1:
            phrases.append("only in the combinations listed")
    else:
        phrases = ["not shown to work" if fresh else "not run" if inspected else "not tested"]
    if bad:
        phrases.insert(bool(good or not passing), f"not on {join_words(bad, 20)}")
    if idle := where_none_ran(fresh, is_users_own):
        phrases.append(f"its native code was not loaded with {join_words(idle)}")
    if others:
        phrases.append(f"fails {join_words(others, 4)}")
    phrases = phrases or ["passes where it was tested"]
    for words, works in (("has code for", True), ("not for", False)):
        if gpus := _describe_gpus(inspected, works):
            phrases.append(f"by inspection, {words} {gpus[0]}")
    if any("@" not in gpu for answer, gpus in inspected.items() if Answer(answer).works for gpu in gpus):
        phrases.append("a GPU without @DRIVER has its newest driver")
    return Support(
        framework=framework,
        summary="; ".join(phrases),
        needs=sorted(needs),
        passed=passed,
        combinations=groups,
        failed=failed,
        other_failures=list(others.values()),
        inspected=inspected,
    )


def _answers(cells: Sequence[CellResult]) -> ByAxis:
    """Sort the GPUs by the worst answer that any of their cells has. A cell without a verdict has none."""
    by_gpu: dict[str, list[Answer]] = defaultdict(list)
    for cell in cells:
        is_sound = cell.verdict in OBSERVED and cell.answer in list(Answer)
        by_gpu[cell.axes["gpu"]].append(Answer(str(cell.answer)) if is_sound else Answer.UNKNOWN)
    return _by_axis((worst(answers).value, gpu) for gpu, answers in by_gpu.items())


def _describe_gpus(inspected: ByAxis, works: bool) -> list[str]:
    """Return one text, such as "GPU T4 and sm_120 (jit)", or none if no GPU has such an answer."""
    gpus = [
        qualified(gpu, "" if answer in (Answer.YES, Answer.NO) else answer)
        for answer in Answer
        if answer.works == works
        for gpu in inspected.get(answer, ())
    ]
    return [f"GPU {join_words(gpus, 40)}"] if gpus else []


def _values(cell: CellResult) -> Combination:
    return tuple(item for item in cell.shown_axes.items() if item[0] != "framework")


def _failing_machines(cells: Sequence[CellResult]) -> set[Value]:
    """Find the named machines on which a scenario never passed, given the cells of it that ran."""
    working = {cell.machine for cell in cells if cell.verdict in WORKED}
    return {
        (MACHINE_AXIS.name, cell.machine) for cell in cells if cell.machine and cell.machine not in working
    }


def _passing_machines(
    cells: Sequence[CellResult], worked: Sequence[CellResult], blamed: set[Value]
) -> list[Combination]:
    """List the combinations on named machines in which every scenario passed.

    A machine is left out if other cells put the blame on its CPU, or on anything else that its name sets.
    """
    spoiled = {_values(cell) for cell in cells if cell.machine and cell.verdict not in WORKED}
    sound = (cell for cell in worked if cell.machine and blamed.isdisjoint(cell.axes.items()))
    return _apart_from(spoiled, list(dict.fromkeys(map(_values, sound))))


def _passing_combinations(
    cells: Sequence[CellResult], worked: Sequence[CellResult], blamed: set[Value]
) -> list[Combination]:
    """List the unnamed combinations in which a scenario passed, and none failed or went without a verdict.

    A scenario that fails wherever it runs says nothing about one combination, and the summary names it.
    """
    always_failing = {cell.scenario for cell in cells if cell.verdict in BROKE}
    always_failing -= {cell.scenario for cell in worked}
    cells, worked = ([cell for cell in each if not cell.machine] for each in (cells, worked))
    spoiled = {
        _values(cell)
        for cell in cells
        if cell.verdict not in WORKED and not (cell.verdict in BROKE and cell.scenario in always_failing)
    }
    candidates = dict.fromkeys(map(_values, worked))
    return [each for each in _apart_from(spoiled, list(candidates)) if blamed.isdisjoint(each)]


def _apart_from(spoiled: set[Combination], candidates: Sequence[Combination]) -> list[Combination]:
    """Keep the candidates that differ from each spoiled combination on an axis that both have.

    Scenarios need not mention the same own axes. A pass without one says nothing against a failure with it.
    """

    def on(axes: frozenset[str], combination: Combination) -> frozenset[Value]:
        return frozenset(value for value in combination if value[0] in axes)

    shapes = {frozenset(dict(each)) for each in candidates}
    parts = {shape: {on(shape, each) for each in spoiled} for shape in shapes}
    spoiled_shapes = {frozenset(dict(each)) for each in spoiled}
    return [
        each
        for each in candidates
        if parts[frozenset(dict(each))].isdisjoint(on(shape, each) for shape in spoiled_shapes)
    ]


def _group(combinations: Sequence[Combination]) -> list[ByAxis]:
    """Join combinations that differ on one axis alone, axis by axis, which implies no new combination."""
    groups = [list(combination) for combination in combinations]
    for axis in dict.fromkeys(axis for combination in combinations for axis, _ in combination):
        joined: dict[tuple[bool, frozenset[Value]], list[Value]] = defaultdict(list)
        for group in groups:
            others = frozenset(value for value in group if value[0] != axis)
            joined[len(others) < len(group), others] += group
        groups = [list(dict.fromkeys(group)) for group in joined.values()]
    return [_by_axis(group) for group in groups]


def _culprits(cells: Sequence[CellResult]) -> set[Value]:
    """Find the values that no passing cell has, where a cell that differs in nothing else passes."""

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
    """Find the features that a diagnosis names, the failing CPU lacks, and each similar passing CPU has."""
    passing = {(_architecture(cell), _features(cell)) for cell in cells if cell.verdict in WORKED}
    needs = set()
    for cell in cells:
        feature = cell.diagnosis and cell.diagnosis.feature
        if feature and ("cpu", cell.axes.get("cpu")) in culprits and feature not in _features(cell):
            alike = [features for arch, features in passing if arch == _architecture(cell)]
            if all(feature in other for other in alike):
                needs.add(feature)
    return needs


def _architecture(cell: CellResult) -> str | None:
    cpu = named_cpu(cell)
    return cpu.arch.name if cpu else None


def _features(cell: CellResult) -> frozenset[str]:
    return proven_features(cell) or frozenset()


def _cpu_phrases(cells: Sequence[CellResult], needs: set[str], failed: ByAxis) -> Iterator[str]:
    """Name the needed features, and each CPU that has them and still fails."""
    if needs:
        yield f"needs {join_words(name.upper().replace('SSE4_', 'SSE4.') for name in sorted(needs))}"
    lacking = {cell.axes.get("cpu") for cell in cells if not needs <= _features(cell)}
    if unexplained := [cpu for cpu in failed.get("cpu", ()) if cpu not in lacking]:
        yield f"not on {join_words(unexplained, 4)}"


def _systems_own(worked: Sequence[CellResult], passed: ByAxis, axis: str) -> list[str]:
    """Name each runtime behind `system` by its proven version, with the system that it was proven on."""
    places = {*passed.get("os", ()), *passed.get(MACHINE_AXIS.name, ())}
    cells = (
        each
        for each in worked
        if each.axes.get(axis) == SYSTEM and (each.machine or each.axes["os"]) in places
    )
    return list(dict.fromkeys(f"{cell.proof.get(axis, SYSTEM)} of {cell.axes['os']}" for cell in cells))


def _software_phrases(worked: Sequence[CellResult], passed: ByAxis, failed: ByAxis) -> Iterator[str]:
    for runtime in RUNTIMES.values():
        is_users_own = runtime.axis.yields_to_own and not any(runtime.name in cell.proof for cell in worked)
        if not is_users_own and (versions := passed.get(runtime.axis.name)):
            if SYSTEM in versions:
                versions = [*versions[:-1], *_systems_own(worked, passed, runtime.name)]
            yield f"{runtime.axis.title} {join_words(versions)}"
    if "none" in passed.get("cuda", ()):
        yield "runs without CUDA"
    elif "none" in failed.get("cuda", ()):
        yield "needs CUDA"
    if "os" in failed:
        yield f"not on {join_words(failed['os'], 4)}"
    for word, names in (("works", passed.get(QUIRK_AXIS.name, ())), ("not", failed.get(QUIRK_AXIS.name, ()))):
        quirks = [name for name in names if word == "not" or name != NO_QUIRK.name]
        if conditions := list(map(_condition, quirks)):
            yield f"{word} {join_words(conditions)}"


def _own_phrases(cells: Sequence[CellResult], failed: ByAxis) -> Iterator[str]:
    """Name the failing values of the user's own axes, and of the axes that one of those can replace."""
    is_named = any(cell.machine for cell in cells)
    for axis, values in failed.items():
        is_own = axis not in known_axes() or known_axes()[axis].yields_to_own
        if is_own and not (is_named and axis == MACHINE_AXIS.name):
            yield f"not with {axis} {join_words(values, 4)}"


def _condition(quirk: str) -> str:
    try:
        return parse_quirk(quirk).condition
    except ValueError:  # Results may name a quirk that this version does not know.
        return f"with {quirk}"


def _by_axis(values: Iterable[Value]) -> ByAxis:
    found: ByAxis = defaultdict(list)
    for axis, value in dict.fromkeys(values):
        found[axis].append(value)
    for axis in found.keys() & RUNTIMES.keys():
        found[axis].sort(
            key=lambda version: (version == SYSTEM, list(map(int, re.findall(r"[0-9]{1,9}", version))))
        )
    return dict(found)


def _describe(values: ByAxis) -> list[str]:
    return [f"{axis_named(axis).title} {join_words(each, 20)}" for axis, each in values.items()]
