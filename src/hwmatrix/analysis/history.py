"""Earlier nights. Merged results carry theirs along, so last night's file is all that tonight needs."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hwmatrix.analysis.changes import Changes, changed_cells, verdicts_of
from hwmatrix.analysis.wording import format_time
from hwmatrix.results import OBSERVED, WORKED, History, Night, Results, Verdict

MAX_NIGHTS = 30

_Record = tuple[Night, dict[str, Verdict]]


@dataclass(frozen=True)
class Trend:
    verdicts: list[Verdict | None]
    """For each earlier night, and then for this run."""
    first_failed: str | None
    """When the surprise that the cell is now began."""
    flips: int
    """How often it went from working to failing, or back."""

    @property
    def unsteady(self) -> bool:
        return self.flips > 1


def remember(results: Results, earlier: Sequence[Results]) -> History:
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
    """A cell that last night did not observe is held against the last night that did."""
    if not results.history.nights:
        return None
    now, before = verdicts_of(results), {}
    for name, verdicts in results.history.verdicts.items():
        last = verdicts[-1]
        if now.get(name) in OBSERVED:
            last = next((verdict for verdict in reversed(verdicts) if verdict in OBSERVED), last)
        if last:
            before[name] = last
    return changed_cells(before, now)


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
    first = len(verdicts) - 1
    for night, verdict in reversed(list(enumerate(verdicts))):
        if verdict in (Verdict.PASS, Verdict.KNOWN):
            break
        if verdict in OBSERVED or verdict is now:  # A night that the harness lost does not date a failure.
            first = night
    return Trend(verdicts, times[first] + (" or earlier" if first == 0 else ""), flips)


def _record(results: Results) -> _Record:
    return Night(started=results.started, commit=results.commit), verdicts_of(results)


def _identity(record: _Record) -> object:
    return record[0].started, frozenset(record[1].items())


def _unpack(history: History) -> Iterable[_Record]:
    for number, night in enumerate(history.nights):
        yield night, {name: verdict for name, row in history.verdicts.items() if (verdict := row[number])}


def _nights(earlier: Sequence[Results]) -> list[_Record]:
    """Each file is a night, except that the shards of one run make one together."""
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
