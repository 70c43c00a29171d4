"""Runs many packages on many machines, and decides whether all of them passed."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

from hwmatrix.commands.ad_hoc.display import explain
from hwmatrix.commands.ad_hoc.harness import Harness, answered, passed
from hwmatrix.commands.check.findings_text import why_a_pass_shows_too_little
from hwmatrix.commands.check.installing import Candidate
from hwmatrix.commands.check.machines import Machine
from hwmatrix.commands.check.native_files import NativeFiles, survey
from hwmatrix.commands.check.needs import oldest_working_cpu
from hwmatrix.errors import HwmatrixError
from hwmatrix.results import CellResult
from hwmatrix.runner.stand_ins import fails_for_lack_of


class Outcome(StrEnum):
    """The members are in order from best to worst."""

    PASS = "pass"
    NOT_TRIED = "not-tried"
    FAIL = "fail"


class Answer(BaseModel):
    outcome: Outcome
    reason: str = ""


class Row(Answer):
    """How one package fared on one architecture. Its outcome is the worst of those on its machines."""

    package: str
    arch: str | None
    axes: dict[str, str] = {}
    """The version of the runtime, and the system, that it was tried on."""
    evidence: str = ""
    note: str = ""
    oldest_cpu: str | None = None
    """It is looked for only if no machines were named."""
    native_files: NativeFiles = NativeFiles()
    machines: dict[str, Answer] = {}
    """The answer for each machine of its architecture, by name."""
    cells: list[CellResult] = []


class Gate(BaseModel):
    """The answer of `check` as a gate. Its fields are the keys that `--json` prints."""

    version: Literal[1] = 1
    outcome: Outcome
    import_only: bool
    machines: list[Machine]
    rows: list[Row]
    left_out: dict[str, str]
    """The files that were seen and are no part of the question, each with the reason."""

    @property
    def exit_code(self) -> int:
        return {Outcome.PASS: 0, Outcome.FAIL: 1, Outcome.NOT_TRIED: HwmatrixError.exit_code}[self.outcome]


def run_gate(
    harness: Harness, candidates: Sequence[Candidate], machines: Sequence[Machine], import_only: bool
) -> Gate:
    """Run each candidate once on each distinct CPU, or on each generation if there are no machines."""
    asked = [candidate for candidate in candidates if candidate.is_asked_for]
    jobs = [
        (number, candidate.prepared.template, cpu)
        for number, candidate in enumerate(asked)
        if candidate.prepared
        for cpu in dict.fromkeys(machine.cpu for machine in machines if machine.arch is candidate.arch)
        or candidate.prepared.platform.arch.generations
    ]
    cells: list[list[CellResult]] = [[] for _ in asked]
    described = {machine.cpu: machine.described for machine in machines if machine.described}
    results = harness.in_parallel(lambda job: job[1].run({"cpu": job[2]}, described.get(job[2])), jobs)
    for (number, _, _), result in zip(jobs, results, strict=True):
        cells[number].append(result)
    rows = [judge_row(each, own, machines, import_only) for each, own in zip(asked, cells, strict=True)]
    return Gate(
        outcome=worst(rows).outcome,
        import_only=import_only,
        machines=list(machines),
        rows=rows,
        left_out={each.name: each.reason for each in candidates if not each.is_asked_for},
    )


def judge_row(
    candidate: Candidate, cells: Sequence[CellResult], machines: Sequence[Machine], import_only: bool
) -> Row:
    """Judge one candidate from its cells."""
    arch = candidate.arch
    row = Row(package=candidate.name, arch=arch and arch.name, outcome=Outcome.NOT_TRIED, cells=list(cells))
    own = [machine for machine in machines if arch in (machine.arch, None)]
    if not candidate.prepared:
        row.reason = candidate.reason
        row.machines = {machine.name: Answer(outcome=row.outcome, reason=row.reason) for machine in own}
        return row

    row.evidence, row.note = candidate.prepared.evidence, candidate.reason
    row.axes = {
        name: value for name, value in cells[0].axes.items() if name not in ("framework", "cpu", "cuda")
    }
    row.native_files = survey(candidate.prepared, cells)

    def judge(cell: CellResult, machine: Machine | None = None) -> Answer:
        answer = _judge_cell(cell, machine)
        doubt = why_a_pass_shows_too_little(row.native_files, cell.axes["cpu"], import_only)
        if answer.outcome is Outcome.PASS and doubt:
            return Answer(outcome=Outcome.NOT_TRIED, reason=f"{doubt}; give a real call with --run")
        return answer

    if machines:
        by_cpu = {cell.axes["cpu"]: cell for cell in cells}
        row.machines = {machine.name: judge(by_cpu[machine.cpu], machine) for machine in own}
        answer = worst(row.machines.values())
    else:
        # Failing on old CPUs is an answer. It is a failure only if the newest fails too.
        answer = worst(map(judge, [cells[-1], *(cell for cell in cells if not answered(cell))]))
        row.oldest_cpu = oldest_working_cpu(cells) if answer.outcome is Outcome.PASS else None
    row.outcome, row.reason = answer.outcome, answer.reason
    return row


def worst(answers: Iterable[Answer]) -> Answer:
    """Return the worst answer. If there is none, nothing was tried."""
    nothing = Answer(outcome=Outcome.NOT_TRIED, reason="there was nothing to try")
    return max(answers, key=lambda answer: list(Outcome).index(answer.outcome), default=nothing)


def _judge_cell(cell: CellResult, machine: Machine | None = None) -> Answer:
    if not answered(cell):
        return Answer(outcome=Outcome.NOT_TRIED, reason=cell.reason)
    if machine and machine.lacking and (passed(cell) or fails_for_lack_of(frozenset(machine.lacking), cell)):
        reason = f"{machine.cpu} lacks {' '.join(machine.lacking)}, which the machine has"
        return Answer(outcome=Outcome.NOT_TRIED, reason=reason)
    if not passed(cell):
        return Answer(outcome=Outcome.FAIL, reason=explain(cell))
    if machine and machine.added:
        reason = (
            f"it passes on {machine.cpu}, but that has {' '.join(machine.added)}, which the machine lacks"
        )
        return Answer(outcome=Outcome.NOT_TRIED, reason=reason)
    return Answer(outcome=Outcome.PASS)
