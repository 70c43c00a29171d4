"""Compares a run with earlier nights. Merged results carry their history, so last night's file is enough."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hwmatrix.analysis.changes import Change, Changes, changed_cells, verdicts_of
from hwmatrix.analysis.wording import format_time
from hwmatrix.results import BROKE, OBSERVED, WORKED, History, Night, Results, Verdict

MAX_NIGHTS = 30

_FAILED_UNEXPECTEDLY = {Verdict.FAIL, Verdict.FLAKY}
_Record = tuple[Night, dict[str, Verdict]]


@dataclass(frozen=True)
class Trend:
    """The verdicts of one cell over the nights."""

    verdicts: list[Verdict | None]
    """For each earlier night, and then for this run."""
    since: str | None
    """The first night of the cell's current run of like unexpected verdicts, if it is in one."""
    flips: int
    """How often it went from working to failing, or back."""
    failed_before: bool = False
    """Whether it also failed, perhaps as known, on a night before `since`."""

    @property
    def unsteady(self) -> bool:
        return self.flips > 1

    @property
    def sentence(self) -> str:
        """Say since when the cell has had its unexpected verdict. It is empty for any other cell."""
        if not self.since:
            return ""
        opening = {Verdict.FIXED: "Fixed since", Verdict.ERROR: "Has ended in an error since"}
        failed = "Has failed unexpectedly since" if self.failed_before else "First failed"
        return f"{opening.get(self.verdicts[-1] or Verdict.FAIL, failed)} {self.since}."


def remember(results: Results, earlier: Sequence[Results]) -> History:
    """Build the history that `results` should carry, from its own and from the earlier results."""
    records = [record for each in (results, *earlier) for record in _unpack(each.history)] + _nights(earlier)
    unique = {_identity(record): record for record in records}
    unique.pop(_identity(_record(results)), None)
    kept = sorted(unique.values(), key=lambda record: record[0].started)[-MAX_NIGHTS:]
    names = dict.fromkeys(name for _, verdicts in kept for name in verdicts)
    return History(
        nights=[night for night, _ in kept],
        verdicts={name: [verdicts.get(name) for _, verdicts in kept] for name in names},
    )


def news(results: Results) -> Changes | None:
    """List what changed since last night, or return None if there is no history.

    A cell that was not judged last night is compared with the last night on which it was.
    """
    if not results.history.nights:
        return None
    now, before = verdicts_of(results), {}
    for name, verdicts in results.history.verdicts.items():
        last = verdicts[-1]
        if now.get(name) in OBSERVED:
            last = next((verdict for verdict in reversed(verdicts) if verdict in OBSERVED), last)
        if last:
            before[name] = last
    changes = changed_cells(before, now)
    for name, verdicts in results.history.verdicts.items():
        if verdicts[-1] and verdicts[-1] != before[name] == now.get(name):  # It runs again, and as before.
            changes["other"].append(Change(id=name, before=verdicts[-1], after=now[name]))
    return changes


def trends(results: Results) -> dict[str, Trend]:
    nights, now = results.history.nights, verdicts_of(results)
    if not nights:
        return {}
    times = [*(format_time(night.started) for night in nights), format_time(results.started)]
    never: list[Verdict | None] = [None] * len(nights)
    return {
        cell.id: _trend([*results.history.verdicts.get(cell.id, never), now.get(cell.id)], times)
        for cell in results.due
    }


def _trend(verdicts: list[Verdict | None], times: Sequence[str]) -> Trend:
    worked = [verdict in WORKED for verdict in verdicts if verdict in OBSERVED]
    flips = sum(one != other for one, other in itertools.pairwise(worked))
    if not (now := verdicts[-1]) or not now.fails_the_run:
        return Trend(verdicts, None, flips)
    alike = _FAILED_UNEXPECTEDLY if now in _FAILED_UNEXPECTEDLY else {now}
    first = len(verdicts) - 1
    for night, verdict in reversed(list(enumerate(verdicts))):
        if verdict in alike:
            first = night
        elif verdict in OBSERVED:  # A night on which the cell was not judged does not end the run.
            break
    since = times[first] + (" or earlier" if first == 0 else "")
    return Trend(verdicts, since, flips, failed_before=not BROKE.isdisjoint(verdicts[:first]))


def _record(results: Results) -> _Record:
    return Night(started=results.started, commit=results.commit), verdicts_of(results)


def _identity(record: _Record) -> object:
    return record[0].started, frozenset(record[1].items())


def _unpack(history: History) -> Iterable[_Record]:
    for number, night in enumerate(history.nights):
        yield night, {name: verdict for name, row in history.verdicts.items() if (verdict := row[number])}


def _nights(earlier: Sequence[Results]) -> list[_Record]:
    """Make a night of each file, except that the shards of one run make one night together."""
    records: list[_Record] = []
    shards: dict[str, Results] = {}
    for results in sorted(earlier, key=lambda each: each.started):
        shard = results.selection.shard
        if (
            shard
            and shard not in shards
            and {s.matrix_hash for s in shards.values()} == {results.matrix_hash}
        ):
            records[-1][1].update(verdicts_of(results))
            shards[shard] = results
        else:
            records.append(_record(results))
            shards = {shard: results} if shard else {}
    return records
