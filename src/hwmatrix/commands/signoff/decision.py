"""GO or NO-GO: results held against the full plan of a profile."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from hwmatrix.analysis.causes import group_by_cause
from hwmatrix.analysis.changes import Changes, Dependency, changed_cells, changed_dependencies, verdicts_of
from hwmatrix.analysis.consistency import Problem, inconsistencies, missing_cells
from hwmatrix.analysis.overview import tally
from hwmatrix.analysis.provenance import Tested, what_was_tested
from hwmatrix.analysis.wording import SIMULATED, clip, flags, format_time, join_words
from hwmatrix.base.text import count
from hwmatrix.commands.signoff.support import Support, support_table
from hwmatrix.commands.signoff.waivers import BLOCKING, Waiver
from hwmatrix.config.project import Project
from hwmatrix.plan.planner import matrix_hash, select_cells
from hwmatrix.results import CellResult, PlannedCell, Results, Selection, Verdict

_MEANINGS = {
    Verdict.FAIL: "failed",
    Verdict.ERROR: "ended in an error of the harness",
    Verdict.FLAKY: "proved flaky",
    Verdict.FIXED: "passed where a known failure applies (fixed)",
    Verdict.UNAVAILABLE: "could not run on the host (unavailable)",
}


class WaiverUse(BaseModel):
    status: Literal["used", "unused", "expired"]
    when: str
    reason: str
    owner: str
    expires: date
    cells: list[str]
    """Those that it waives."""


class KnownIssue(BaseModel):
    reason: str
    evidence: str
    where: str
    cells: list[str]


class Baseline(BaseModel):
    started: AwareDatetime
    commit: str | None
    cells: Changes
    dependencies: list[Dependency]

    @property
    def name(self) -> str:
        return format_time(self.started) + (f", commit {self.commit[:10]}" if self.commit else "")


class Signoff(BaseModel):
    """The contents of signoff.json."""

    version: Literal[1] = 1
    decision: Literal["GO", "NO-GO"]
    decided: AwareDatetime
    profile: str | None
    planned: int
    counts: dict[str, int]
    reasons: list[Problem]
    notes: list[str]
    waivers: list[WaiverUse]
    known: list[KnownIssue]
    baseline: Baseline | None
    support: list[Support]
    tested: Tested

    @property
    def go(self) -> bool:
        return self.decision == "GO"

    @property
    def scope(self) -> str:
        return "the whole matrix" if self.profile is None else f"the profile {self.profile}"

    @property
    def headline(self) -> str:
        plan = count(self.planned, "cell")
        if not self.go:
            return f"{count(len(self.reasons), 'reason')} not to release. The plan has {plan}."
        waived = len({name for waiver in self.waivers for name in waiver.cells})
        but = f", apart from {count(waived, 'waived cell')}" if waived else ""
        return f"The plan of {plan} ran afresh and went as expected{but}."


def decide(
    project: Project,
    profile: str | None,
    results: Results,
    waivers: Sequence[Waiver],
    baseline: Results | None,
    now: datetime,
) -> Signoff:
    """`now` is in UTC. A surprise counts even in a cell that the profile does not have."""
    plan = [cell.planned() for cell in select_cells(project, Selection(profile=profile))]
    uses = [_use(waiver, results.cells, now.date()) for waiver in waivers]
    waived = {name for use in uses for name in use.cells}
    reasons = [
        *_surprises([cell for cell in results.cells if cell.id not in waived]),
        *missing_cells(results, plan, _narrowing(results, profile)),
        *_stored(results, plan),
        *inconsistencies(results),
        *_other_matrix(project, results),
        *_nothing_ran(results),
    ]
    tested = what_was_tested(results)
    return Signoff(
        decision="NO-GO" if reasons else "GO",
        decided=now,
        profile=profile,
        planned=len(plan),
        counts=tally({cell.id: cell for cell in (*plan, *results.cells)}.values()),
        reasons=reasons,
        notes=list(_notes(uses, tested)),
        waivers=uses,
        known=[
            KnownIssue(
                reason=c.reason, evidence=c.evidence, where=c.where, cells=[cell.id for cell in c.cells]
            )
            for c in group_by_cause(cell for cell in results.cells if cell.verdict is Verdict.KNOWN)
        ],
        baseline=_compare(baseline, results) if baseline else None,
        support=support_table(results.cells),
        tested=tested,
    )


def _use(waiver: Waiver, cells: Sequence[CellResult], today: date) -> WaiverUse:
    expired = waiver.expires < today
    covered = [] if expired else [cell.id for cell in cells if waiver.covers(cell)]
    return WaiverUse(
        status="expired" if expired else "used" if covered else "unused",
        when=waiver.selection,
        reason=waiver.reason,
        owner=waiver.owner,
        expires=waiver.expires,
        cells=covered,
    )


def _surprises(cells: Sequence[CellResult]) -> Iterator[Problem]:
    for verdict in BLOCKING:
        if found := [cell for cell in cells if cell.verdict is verdict]:
            yield Problem(
                kind=verdict.value,
                summary=f"{count(len(found), 'cell')} {_MEANINGS[verdict]}.",
                details=[f"{cell.id}: {clip(' '.join(cell.reason.split()), 300)}" for cell in found],
                cells=[cell.id for cell in found],
            )


def _narrowing(results: Results, profile: str | None) -> str:
    wanted = flags(Selection(profile=profile))
    others = [typed for run in results.sources if (typed := flags(run.selection)) not in (wanted, "")]
    return f"The run was narrowed by {join_words(others, 3)}." if others else ""


def _stored(results: Results, plan: Sequence[PlannedCell]) -> Iterator[Problem]:
    planned = {cell.id for cell in plan}
    if stored := [cell.id for cell in results.cells if cell.cached and cell.id in planned]:
        summary = f"Only a stored result for {count(len(stored), 'cell')}. Run with --no-cache."
        yield Problem(kind="stored", summary=summary, cells=stored)


def _other_matrix(project: Project, results: Results) -> Iterator[Problem]:
    """Runs that differ among themselves are a problem of their own."""
    here, hashes = matrix_hash(project), {run.matrix_hash for run in results.sources}
    if len(hashes) == 1 and here not in hashes:
        yield Problem(
            kind="matrix",
            summary=f"The results are of another matrix: {project.document.path.name} or a scenario differs.",
            details=[f"the results have matrix {hashes.pop()[:12]}, and this checkout {here[:12]}"],
        )


def _nothing_ran(results: Results) -> Iterator[Problem]:
    """Waivers cannot turn a run that tested nothing into a GO."""
    if results.cells and all(cell.verdict in (Verdict.ERROR, Verdict.UNAVAILABLE) for cell in results.cells):
        yield Problem(kind="untested", summary="Not one cell ran to a verdict on the software.")


def _notes(uses: Sequence[WaiverUse], tested: Tested) -> Iterator[str]:
    for use in uses:
        name = f"The waiver of {clip(use.owner, 80)} for {clip(use.when, 200)}"
        if use.status == "expired":
            yield f"{name} expired on {use.expires}, and waives nothing."
        elif use.status == "unused":
            yield f"{name} is unused: no cell needs it."
    if tested.simulated_cells:
        yield f"In {count(len(tested.simulated_cells), 'cell')}, {SIMULATED}"
    if len(tested.commits) > 1:
        yield f"The results come from {len(tested.commits)} different commits."
    if any(commit.endswith("-dirty") for commit in tested.commits):
        yield "The checkout had changes that were not committed."


def _compare(baseline: Results, results: Results) -> Baseline:
    return Baseline(
        started=baseline.started,
        commit=baseline.commit,
        cells=changed_cells(verdicts_of(baseline), verdicts_of(results)),
        dependencies=changed_dependencies(baseline, results),
    )
