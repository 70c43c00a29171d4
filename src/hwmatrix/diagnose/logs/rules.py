"""Loads rules.toml and context.toml."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

Role = Literal["death", "error", "warning"]


@dataclass(frozen=True)
class Rule:
    name: str
    role: Role
    needles: Sequence[str]
    pattern: str
    kind: str | None = None
    explains: Sequence[str] = ()
    library: str | None = None
    program: str | None = None
    ask_for_place: str = "the output of `gdb -batch -ex run -ex bt -ex 'x/i $pc' --args COMMAND`"
    summary: str | None = None
    advice: str | None = None
    ask: str | None = None


@dataclass(frozen=True)
class KindNotes:
    advice: str | None = None
    ask: str | None = None


@dataclass(frozen=True)
class Signature:
    """Of a scenario that ships with hwmatrix."""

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
    formats: Sequence[ReportFormat]
    rules: Sequence[Rule]
    kinds: dict[str, KindNotes]
    scenarios: Sequence[Signature]
    signals: dict[str, str]
    """By each spelling, in lower case."""
    asides: Sequence[str]
    quotations: str
    trace_start: str
    relays: str
    success: str
    failure: str
    needles: Sequence[str]


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


@cache
def knowledge() -> Knowledge:
    context = _load("context.toml")
    rules = [Rule(**rule) for rule in _load("rules.toml")["rule"]]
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
