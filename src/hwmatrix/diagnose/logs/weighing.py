"""Matches the rules against a log, and picks the match that says why it ended."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hwmatrix.diagnose.logs.rules import Role, Rule, knowledge

_KIND_OF_SIGNAL = {"SIGILL": "illegal-instruction", "SIGSEGV": "segfault", "SIGBUS": "segfault"}
_ABORTS = ("heap-corruption", "uncaught-native-exception")
"""Their messages are printed only on the way to an abort."""
_MAX_MATCHES = 50
_NEAR = 40
"""In lines that are not a backtrace: how long before a death its last words may come."""
_BACKTRACE = re.compile(r"\s|#|\[bt\]|[0-9a-f]{8,}-|\S+\(\S*\) ?\[0x|$")


@dataclass(frozen=True)
class Sign:
    """A rule's match."""

    rule: Rule
    role: Role
    """The rule's own, except for an error that was only reported."""
    match: re.Match[str]

    @property
    def position(self) -> int:
        """In the line that says it."""
        has_message = self.rule.kind == "exception"
        return self.match.start("message") if has_message else self.match.start()

    @property
    def signal(self) -> str | None:
        word = self.match.groupdict().get("signal")
        return knowledge().signals.get(word.lower(), word) if word else None

    @property
    def kind(self) -> str:
        return self.rule.kind or kind_of_signal(self.signal or "")


def kind_of_signal(signal: str) -> str:
    return _KIND_OF_SIGNAL.get(signal, "unknown")


def find_signs(text: str) -> list[Sign]:
    """In the order of the log."""
    known = knowledge()
    masked = re.sub(known.quotations, lambda found: " " * len(found[0]), text)
    matches = [(rule, match) for rule in known.rules for match in _matches(rule, masked)]
    patterns = known.asides if any(rule.role == "error" for rule, _ in matches) else ()
    asides = [found.span() for pattern in patterns for found in re.finditer(pattern, text, re.MULTILINE)]
    signs = []
    for rule, match in matches:
        sign = Sign(rule, rule.role, match)
        if rule.role == "error" and any(start <= sign.position < end for start, end in asides):
            sign = Sign(rule, "warning", match)
        signs.append(sign)
    return sorted(signs, key=lambda sign: sign.position)


def _matches(rule: Rule, text: str) -> Iterator[re.Match[str]]:
    if any(needle in text for needle in rule.needles):
        yield from list(re.finditer(rule.pattern, text, re.MULTILINE))[-_MAX_MATCHES:]


def weigh(signs: Sequence[Sign], text: str) -> Sign | None:
    """For a log whose end is not known: a death, else an error or a warning that no success follows."""
    doubtful = min((sign.position for sign in signs if sign.role != "death"), default=len(text))
    success = last_success(text, doubtful)
    standing = [sign for sign in signs if sign.role == "death" or sign.position > success]
    if death := _death(standing):
        said = last_words(signs, text, death.signal or "", death.position)
        if said or death.kind != "unknown":
            return said or death
        # A bare abort or kill says less than an error that is more than an exception.
        error = final_error(standing, text)
        is_telling = error and error.kind != "exception" and _is_near(text, error.position, death.position)
        return error if is_telling else death
    return final_error(standing, text) or warning(standing, ours_only=True)


def last_success(text: str, start: int) -> int:
    """The position of the last sign from `start` on that all ended well, or -1."""
    return max((found.start() for found in re.compile(knowledge().success).finditer(text, start)), default=-1)


def _death(signs: Sequence[Sign]) -> Sign | None:
    """The last fault, by its fullest report. The aborts and kills after it follow from it."""
    deaths = [sign for sign in signs if sign.role == "death" or sign.signal]
    faults = [sign for sign in deaths if sign.kind in _KIND_OF_SIGNAL.values()]
    deaths = faults or [sign for sign in deaths if sign.kind != "unknown"] or deaths
    alike = [sign for sign in reversed(deaths) if sign.kind == deaths[-1].kind]
    return min(alike, key=lambda sign: knowledge().rules.index(sign.rule), default=None)


def last_words(signs: Sequence[Sign], text: str, signal: str, position: int) -> Sign | None:
    """The error that explains a death by `signal` at `position`."""
    return _most_specific(
        [
            sign
            for sign in signs
            if sign.role == "error" and signal in sign.rule.explains
            if sign.kind in _ABORTS
            or (_is_near(text, sign.position, position) and not _is_outdated(sign, signs))
        ]
    )


def _is_outdated(sign: Sign, signs: Sequence[Sign]) -> bool:
    """An abort that gives its own reason is not explained by what came before that."""
    return any(other.kind in _ABORTS and other.position > sign.position for other in signs)


def _is_near(text: str, before: int, after: int) -> bool:
    lines = text[min(before, after) : max(before, after)].split("\n")
    return sum(not _BACKTRACE.match(line) for line in lines) <= _NEAR


def final_error(signs: Sequence[Sign], text: str) -> Sign | None:
    """The most specific error of the last chain of exceptions. Earlier ones were survived."""
    errors = [sign for sign in signs if sign.role == "error" and not sign.signal]
    if not errors:
        return None
    starts = [found.start() for found in re.finditer(knowledge().trace_start, text)]
    while starts and not any(sign.position >= starts[-1] for sign in errors):
        starts.pop()
    while starts and re.search(knowledge().relays, errors[-1].match[0]):
        earlier = [sign for sign in errors if sign.position < starts[-1]]
        if not earlier or any(sign.kind != "exception" for sign in errors[len(earlier) :]):
            break
        errors = earlier
        starts.pop()
    return _most_specific([sign for sign in errors if not starts or sign.position >= starts[-1]])


def warning(signs: Sequence[Sign], ours_only: bool) -> Sign | None:
    """`ours_only` leaves out errors that were only reported, which healthy programs print too."""
    warnings = [sign for sign in signs if sign.role == "warning" and sign.kind != "exception"]
    return _most_specific(
        [sign for sign in warnings if sign.rule.role == "warning"] or ([] if ours_only else warnings)
    )


def _most_specific(signs: Sequence[Sign]) -> Sign | None:
    kinds, rules = list(knowledge().kinds), knowledge().rules

    def rank(sign: Sign) -> tuple[int, int, int]:
        if sign.kind == "exception":  # The last is the one that was not caught, or its root cause.
            return kinds.index(sign.kind), 0, -sign.position
        return kinds.index(sign.kind), rules.index(sign.rule), sign.position

    return min(signs, key=rank, default=None)
