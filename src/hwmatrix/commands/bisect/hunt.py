"""A bisection: the values to try on each axis, and the trial of one value."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Literal

from pydantic import BaseModel

from hwmatrix.axes.cuda import STATES
from hwmatrix.commands.bisect.search import Outcome, search
from hwmatrix.commands.bisect.target import Target
from hwmatrix.commands.bisect.versions import between
from hwmatrix.commands.check.lab import passed, ran
from hwmatrix.commands.check.ladder import features_between, removable, without
from hwmatrix.commands.check.survey import JDKS
from hwmatrix.errors import CellError, InputError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.layers.systems.registry import SYSTEMS
from hwmatrix.results import CellResult, Diagnosis, Kind

_ALIKE = ({Kind.ILLEGAL_INSTRUCTION, Kind.CPU_CHECK}, {Kind.HEAP_CORRUPTION, Kind.SEGFAULT})


class Trial(BaseModel):
    value: str
    outcome: Outcome
    reason: str = ""


class Bisection(BaseModel):
    version: Literal[1] = 1
    axis: str
    last_good: str
    first_bad: str
    skipped: list[str]
    """Between the two, and not judged."""
    feature: str | None = None
    """On the `cpu` axis: the feature whose loss breaks it."""
    diagnosis: Diagnosis | None
    trials: list[Trial]
    cells: list[CellResult]


class Hunt:
    def __init__(self, target: Target, axis: str, fixed: Mapping[str, str]) -> None:
        self._target, self._axis, self._fixed = target, axis, fixed
        self._trials: list[Trial] = []
        self._cells: dict[str, CellResult] = {}

    def run(self, good: str, bad: str) -> Bisection:
        if good == bad:
            raise InputError("--good and --bad are the same")
        if self._axis == "cpu" and parse_cpu(good).arch != parse_cpu(bad).arch:
            raise InputError(f"{good} and {bad} are not of one architecture")
        if passed(failure := self._end(bad)):
            raise InputError(
                f"--bad {bad} passes here; name the machine that it fails on, as with --cpu or --jdk"
            )
        self._trials.append(Trial(value=bad, outcome="bad", reason=failure.reason))
        if not passed(control := self._end(good)):
            raise InputError(f"--good {good} fails too: {control.reason}")
        self._trials.append(Trial(value=good, outcome="good"))

        def judge(value: str) -> Outcome:
            self._trials.append(trial := self._try(value, failure))
            return trial.outcome

        found = search(self._values(good, bad), judge)
        return Bisection(
            axis=self._axis,
            **found._asdict(),
            feature=self._feature(found.last_good, found.first_bad, judge) if self._axis == "cpu" else None,
            diagnosis=self._cells[found.first_bad].diagnosis,
            trials=self._trials,
            cells=list(self._cells.values()),
        )

    def _run(self, value: str) -> CellResult:
        machine = {**self._fixed, self._axis: value}
        experiment = self._target.experiment(machine.pop("framework", None), machine)
        cell, runner = experiment.cell(machine), experiment.runner
        stack = runner.prepare(cell)
        try:
            runner.prove_software(cell, stack)
        except CellError as error:
            raise CellError(
                f"an empty program does not run there, so the package is not to blame: {error}"
            ) from None
        self._cells[value] = result = experiment.run(machine)
        if not ran(result):
            raise CellError(result.reason)
        return result

    def _end(self, value: str) -> CellResult:
        try:
            return self._run(value)
        except CellError as error:
            raise CellError(f"cannot try {value}: {error}") from None

    def _try(self, value: str, failure: CellResult) -> Trial:
        """What will not install, or fails in another way, says nothing about this failure."""
        try:
            result = self._run(value)
        except (CellError, InputError) as error:
            return Trial(value=value, outcome="skipped", reason=str(error))
        if passed(result):
            return Trial(value=value, outcome="good")
        kinds = {cell.diagnosis.kind for cell in (result, failure) if cell.diagnosis}
        if len(kinds) == 1 or kinds in _ALIKE:
            return Trial(value=value, outcome="bad", reason=result.reason)
        return Trial(value=value, outcome="skipped", reason=f"it fails in another way: {result.reason}")

    def _values(self, good: str, bad: str) -> list[str]:
        match self._axis:
            case "framework":
                return between(self._target.versions(good), good, bad)
            case "jdk":
                return between(JDKS, good, bad)
            case "python":
                return between((f"3.{minor}" for minor in range(8, 15)), good, bad)
            case "os":
                by_glibc = sorted(SYSTEMS, key=lambda name: int((SYSTEMS[name].glibc or "").split(".")[1]))
                return _stretch(by_glibc, good, bad)
            case "cuda":
                return _by_inclusion(
                    [s for s in STATES if not s.startswith(("gpu", "sim"))], good, bad, _cuda_parts
                )
            case _:
                ladder = parse_cpu(good).arch.generations
                return _by_inclusion(ladder, good, bad, lambda cpu: _features(cpu, ladder[0]))

    def _feature(self, good: str, bad: str, judge: Callable[[str], Outcome]) -> str | None:
        """Takes the features away one after another, newest first, so that each CPU is a plausible one."""
        lost = removable(bad, good)[::-1]
        masks = [without(good, chain(*lost[: number + 1])) for number in range(len(lost))]
        found = search([good, *masks, bad], judge)
        diagnosis = self._cells[found.first_bad].diagnosis
        if diagnosis and diagnosis.feature:
            return diagnosis.feature
        group = lost[masks.index(found.first_bad)] if found.first_bad in masks and not found.skipped else ()
        return group[0] if len(group) == 1 else None


def _stretch(ordered: Sequence[str], good: str, bad: str) -> list[str]:
    if good not in ordered or bad not in ordered:
        return [good, bad]
    start, end = ordered.index(good), ordered.index(bad)
    return [good, *ordered[start : end : 1 if start < end else -1][1:], bad]


def _features(cpu: str, oldest: str) -> frozenset[str]:
    parsed = parse_cpu(cpu)
    is_switchable = parsed.qemu_argument and parsed.arch.switchable_features
    return frozenset(features_between(oldest, cpu)) if is_switchable else parsed.features


def _cuda_parts(state: str) -> frozenset[str]:
    return frozenset(state.split("+")) - {"none"}


def _by_inclusion(
    ordered: Sequence[str], good: str, bad: str, parts: Callable[[str], frozenset[str]]
) -> list[str]:
    """Those that have more than one end, and less than the other."""
    less, more = sorted((parts(good), parts(bad)), key=len)
    inside = [value for value in ordered if less < parts(value) < more]
    return [good, *(inside if less == parts(good) else reversed(inside)), bad]
