"""Loads what the diagnosis knows: the rules in rulebook/, context.toml and reports.toml."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

_FOLDER = Path(__file__).parent

Role = Literal["death", "error", "warning"]


@dataclass(frozen=True)
class Rule:
    """What some lines of a log mean. Among rules of one kind, the earlier one wins.

    The evidence for a rule is a file in tests/logs that it matches, or else its `samples`.
    """

    name: str
    role: Role
    """`death`: a process ended. `error`: a message that ends a process unless it is handled.
    `warning`: the program went on, with less than was asked of it."""
    needles: Sequence[str]
    """Plain texts, of which every match holds one. Of a long log, only their surroundings are read."""
    pattern: str
    """Its named groups fill in `summary` and `advice`. The groups `library`, `symbol`, `feature` and `signal`
    also become those fields of the diagnosis."""
    requires: str | None = None
    """A pattern that the log must also hold."""
    unless: str | None = None
    """A pattern that the log must not hold."""
    kind: str | None = None
    """Without it, the kind follows from the signal."""
    implied_signal: str | None = None
    """The signal that the match suggests without naming it. It counts only if the instruction can trap."""
    explains: Sequence[str] = ()
    """The signals of a death that this error can be the reason for."""
    leads_to: str | None = None
    """A pattern for the later errors that follow from this one, and so are not the cause."""
    counts_when_logged: bool = False
    """Whether it still counts, as a warning, on a line that is marked as a log message."""
    is_own_crash: bool = False
    """Whether the program stopped itself, so that a SIGILL right after it is not the CPU's doing."""
    is_newer: bool = False
    """Whether it was added after the first release. Known entries also match the diagnosis without it."""
    report_starts_earlier: bool = False
    """Whether the place of the fault may be given in the lines before the match."""
    library: str | None = None
    program: str | None = None
    """The program that writes this message."""
    summary: str | None = None
    advice: str | None = None
    ask: str | None = None
    ask_for_place: str = "the output of `gdb -batch -ex run -ex bt -ex 'x/i $pc' --args COMMAND`"
    """What to ask for if the log does not show where the fault was."""
    samples: Sequence[str] = ()
    """Short logs in the message's format, for messages that tools/make_crash_logs.py cannot cause."""


@dataclass(frozen=True)
class KindNotes:
    advice: str | None = None
    ask: str | None = None


@dataclass(frozen=True)
class Signature:
    """How to recognise the failure of a scenario that ships with hwmatrix."""

    name: str
    kinds: Sequence[str]
    pattern: str
    features: Sequence[str] = ()

    def matches(self, kind: str, feature: str | None, text: str) -> bool:
        agrees = not (feature and self.features) or feature in self.features
        return kind in self.kinds and agrees and bool(re.search(self.pattern, text))


@dataclass(frozen=True)
class ReportFormat:
    """How one kind of crash report says where a process faulted. reports.toml explains the fields."""

    name: str
    place: Sequence[str] = ()
    instruction: Sequence[str] = ()
    code: Sequence[str] = ()
    pc: Sequence[str] = ()
    platform: Sequence[str] = ()
    assumed_platform: str | None = None


@dataclass(frozen=True)
class Knowledge:
    """The rules, the formats of crash reports, and the keys of context.toml, which explains them."""

    formats: Sequence[ReportFormat]
    rules: Sequence[Rule]
    kinds: dict[str, KindNotes]
    scenarios: Sequence[Signature]
    signals: dict[str, str]
    """The signal that each spelling stands for. The spellings are in lower case."""
    logged: Sequence[str]
    mentions: Sequence[str]
    warnings: str
    trace_start: str
    relays: str
    success: str
    finished: str
    went_on: str
    verdict_of_failure: str
    alarms: Sequence[str]
    failed_tests: Sequence[str]
    stopping_functions: str
    installed_module: str
    needles: Sequence[str]


def _load(name: str | Path) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / name).read_text(encoding="utf-8"))


@cache
def knowledge() -> Knowledge:
    context = _load("context.toml")
    rules = [Rule(**rule) for file in sorted(_FOLDER.glob("rulebook/*.toml")) for rule in _load(file)["rule"]]
    needles = {*context.pop("needles"), *(needle for rule in rules for needle in rule.needles)}
    return Knowledge(
        formats=[ReportFormat(**each) for each in _load("reports.toml")["format"]],
        rules=rules,
        kinds={kind: KindNotes(**notes) for kind, notes in context.pop("kinds").items()},
        scenarios=[Signature(**scenario) for scenario in context.pop("scenario")],
        signals={word: signal for signal, words in context.pop("signals").items() for word in words},
        needles=sorted(needles),
        **context,
    )
