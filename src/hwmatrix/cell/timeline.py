"""Tells which tests of a suite may have caused the death of a process.

Time is measured as a position: the number of bytes that the record of the tests had at that moment.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class _Span:
    """The time for which a test, or a group of tests, was running."""

    key: str
    name: str
    parent: str
    is_group: bool
    start: int
    end: float = math.inf


@dataclass
class Timeline:
    _spans: list[_Span] = field(default_factory=list)
    _open: dict[str, _Span] = field(default_factory=dict)
    _workers: dict[int, list[tuple[int, str]]] = field(default_factory=dict)
    _groups: dict[int, str] = field(default_factory=dict)
    _blamed: dict[int, list[str]] = field(default_factory=dict)

    def start(self, position: int, key: str, name: str, parent: str, is_group: bool = False) -> None:
        if key not in self._open:  # A test that is run again may start twice and finish once.
            self._open[key] = _Span(key, name, parent, is_group, position)
            self._spans.append(self._open[key])

    def finish(self, position: int, key: str) -> None:
        if span := self._open.pop(key, None):
            span.end = position

    def turn_worker(self, position: int, pid: int, name: str) -> None:
        """Note what a worker does from now on. The main process hears of that too late to tell."""
        self._workers.setdefault(pid, []).append((position, name))

    def confine(self, pid: int, group: str) -> None:
        """Note that a process and its children run only the tests within one group."""
        self._groups[pid] = group

    def blame(self, pid: int, names: Sequence[str]) -> None:
        """Note which tests a process died of, as the runner has found out since."""
        self._blamed[pid] = list(names)

    def suspects(self, died_at: int, lineage: Sequence[tuple[int, int]]) -> list[str]:
        """Name the tests that were running when a process died, or when it or an ancestor was born.

        `lineage` has the id and the time of birth of the process, of its parent, and so on. A module or a
        class is named only if no test was running at any of those times.
        """
        if lineage and lineage[0][0] in self._blamed:
            return self._blamed[lineage[0][0]]
        moments = [died_at]
        for pid, born_at in lineage:
            if turns := self._workers.get(pid):
                latest = (bisect_right(turns, each, key=lambda turn: turn[0]) for each in moments)
                names = [turns[index - 1][1] for index in latest if index]
                tests = [name for name in names if "::" in name]
                return list(dict.fromkeys(filter(None, tests or names)))
            moments.append(born_at)
        spans = [span for moment in moments for span in self._innermost(moment)]
        if group := next((self._groups[pid] for pid, _ in lineage if pid in self._groups), None):
            spans = [span for span in spans if self._is_within(span.key, group)]
        tests = [span.name for span in spans if not span.is_group]
        return list(dict.fromkeys(tests or (span.name for span in spans)))

    def _is_within(self, key: str, group: str) -> bool:
        parents = {span.key: span.parent for span in self._spans}
        while key != group and key in parents:
            key = parents.pop(key)
        return key == group

    def _innermost(self, position: int) -> list[_Span]:
        running = [span for span in self._spans if span.start <= position < span.end]
        parents = {span.parent for span in running}
        return [span for span in running if span.key not in parents]
