"""Matches the rules against a log, leaving out the text that only mentions errors."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

from hwmatrix.diagnose.logs.rules import Role, Rule, knowledge

KIND_OF_SIGNAL = {"SIGILL": "illegal-instruction", "SIGSEGV": "segfault", "SIGBUS": "segfault"}
_MAX_MATCHES = 50


@dataclass(frozen=True)
class Sign:
    """One match of a rule."""

    rule: Rule
    role: Role
    """The rule's role, or `warning` for an error that was only logged."""
    position: int
    """A position in the line that says it."""
    end: int
    fields: dict[str, str]
    """The named groups that matched."""

    @property
    def signal(self) -> str | None:
        word = self.fields.get("signal")
        return knowledge().signals.get(word.lower(), word) if word else self.rule.implied_signal

    @property
    def kind(self) -> str:
        return self.rule.kind or kind_of_signal(self.signal or "")


def kind_of_signal(signal: str) -> str:
    return KIND_OF_SIGNAL.get(signal, "unknown")


def find_signs(text: str) -> list[Sign]:
    """List the matches of all rules, in the order of the log."""
    known = knowledge()
    rules = [rule for rule in known.rules if _may_match(rule, text)]
    evidence = blank_out(known.mentions, text) if rules else ""
    signs = [
        _sign(rule, match, text)
        for rule in rules
        for match in deque(re.finditer(rule.pattern, evidence, re.MULTILINE), _MAX_MATCHES)
    ]
    if any(sign.signal for sign in signs):
        unwarned = blank_out([known.warnings], text)
        signs = [sign for sign in signs if not sign.signal or _is_kept(sign, text, unwarned)]
    if any(sign.role == "error" for sign in signs):
        unlogged = blank_out(known.logged, text)
        signs = [
            replace(sign, role="warning")
            if sign.role == "error" and not _is_kept(sign, text, unlogged)
            else sign
            for sign in signs
        ]
    return sorted(signs, key=lambda sign: sign.position)


def blank_out(patterns: Iterable[str], text: str) -> str:
    """Replace the matches, or their group `text`, with spaces. Positions and lines stay as they are."""
    spans = sorted(
        found.span("text" if found.groupdict().get("text") else 0)
        for pattern in patterns
        for found in re.finditer(pattern, text, re.MULTILINE)
    )
    parts, position = [], 0
    for start, end in spans:
        start, end = max(start, position), max(end, position)
        parts += [text[position:start], "\n".join(" " * len(line) for line in text[start:end].split("\n"))]
        position = end
    return "".join(parts) + text[position:]


def line_of(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 : text.find("\n", position)]


def _may_match(rule: Rule, text: str) -> bool:
    return (
        any(needle in text for needle in rule.needles)
        and not (rule.unless and re.search(rule.unless, text))
        and bool(not rule.requires or re.search(rule.requires, text))
    )


def _sign(rule: Rule, match: re.Match[str], text: str) -> Sign:
    """Make a sign. Its fields are read from the whole text, so that a message keeps its blanked parts."""
    fields = {name: text[slice(*match.span(name))] for name, found in match.groupdict().items() if found}
    position = match.start("message") if rule.kind == "exception" else match.start()
    return Sign(rule, rule.role, position, match.end(), fields)


def _is_kept(sign: Sign, text: str, blanked: str) -> bool:
    return line_of(blanked, sign.position) == line_of(text, sign.position)
