"""Binary search over values of which some cannot be judged."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

Outcome = Literal["good", "bad", "skipped"]


class Boundary(NamedTuple):
    last_good: str
    first_bad: str
    skipped: list[str]
    """The values between the two. Any of them could be the first bad one."""


def search(values: Sequence[str], judge: Callable[[str], Outcome]) -> Boundary:
    """Find where good turns to bad, given that the first value is good and the last is bad."""
    good, bad = 0, len(values) - 1
    skipped: set[int] = set()
    while untried := [number for number in range(good + 1, bad) if number not in skipped]:
        middle = untried[len(untried) // 2]
        match judge(values[middle]):
            case "good":
                good = middle
            case "bad":
                bad = middle
            case "skipped":
                skipped.add(middle)
    return Boundary(values[good], values[bad], list(values[good + 1 : bad]))
