"""Searches a cell's output for a scenario's patterns, in time linear in the output."""

import itertools
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import re2  # type: ignore[import-untyped]

from hwmatrix.errors import CellError
from hwmatrix.verdict.re2_syntax import Translation

Span = tuple[int, int]
Match = Sequence[Span]
"""Where the whole match lies, and then each group. A group that took no part is at (-1, -1)."""

_BASE_SECONDS, _SECONDS_PER_CHARACTER = 5, 5e-6
_ASCII = "".join(map(chr, range(128)))
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z])")
_RETURNS = re.compile(r"\r+\n?\r*|\n\r+")
_LEADING_WILDCARD = re.compile(r"\A(\(\?[a-z]+\))?\.\*\??(?![+\s#])")


class Text:
    """A text to search. A search that outlasts its share of time raises `CellError`."""

    def __init__(self, content: str) -> None:
        self.content = content
        self._seconds = _BASE_SECONDS + _SECONDS_PER_CHARACTER * len(content)

    def contains(self, pattern: re.Pattern[str]) -> bool:
        return next(self._search(pattern, first_only=True), None) is not None

    def matches(self, pattern: re.Pattern[str]) -> Iterator[Match]:
        return self._search(pattern, first_only=False)

    @cached_property
    def _alphabet(self) -> str:
        return _ASCII if self.content.isascii() else "".join(sorted({*_ASCII, *self.content}))

    def _search(self, pattern: re.Pattern[str], first_only: bool) -> Iterator[Match]:
        compiled, is_exact = _compile(pattern, self._alphabet)
        if is_exact:
            deadline = time.thread_time() + self._seconds
            for found in compiled.finditer(self.content):
                yield [found.span(group) for group in range(pattern.groups + 1)]
                if time.thread_time() > deadline:  # Each of many matches can look far ahead.
                    raise self._too_slow(pattern)
        elif compiled is None or compiled.search(self.content):
            yield from self._backtrack(pattern, first_only)

    def _backtrack(self, pattern: re.Pattern[str], first_only: bool) -> Iterator[Match]:
        # A leading `.*` makes the search quadratic, and does not change whether there is a match.
        source = _LEADING_WILDCARD.sub(r"\1", pattern.pattern) if first_only else pattern.pattern
        request = {"pattern": source, "flags": pattern.flags, "text": self.content}
        request |= {"seconds": self._seconds, "most": 1 if first_only else None}
        done = subprocess.run(
            [sys.executable, "-I", "-S", Path(__file__).with_name("backtracking.py")],
            input=json.dumps(request).encode(),
            capture_output=True,
        )
        if done.returncode:
            raise self._too_slow(pattern)
        for match in json.loads(done.stdout):
            yield [(start, end) for start, end in match]

    def _too_slow(self, pattern: re.Pattern[str]) -> CellError:
        return CellError(
            f"the search for /{pattern.pattern}/ did not finish in {self._seconds:.0f} s, so the output was"
            " not judged. Start the pattern with ^ or with fixed text, or write it without look-around and"
            " back-references"
        )


class Output:
    """What a cell printed, both as a person reads it and as it was written.

    In `visible`, colour codes are gone, and CRLF and a bare CR each end a line. A pattern is also tried on
    the text as it was written, so that one which spells out `\\r` or a colour code finds it.
    """

    def __init__(self, written: str) -> None:
        visible = _TERMINAL_CODE.sub("", written)
        self.visible = Text(_RETURNS.sub("\n", visible) if "\r" in visible else visible)
        self._forms = [self.visible] if self.visible.content == written else [self.visible, Text(written)]

    def form_with(self, pattern: re.Pattern[str]) -> Text | None:
        """Return the first form of the output in which the pattern is found."""
        return next((form for form in self._forms if form.contains(pattern)), None)

    def contains(self, *patterns: re.Pattern[str]) -> bool:
        """Tell whether any of the patterns is found."""
        return any(self.form_with(pattern) for pattern in patterns)


def line_ranges(text: Text, pattern: re.Pattern[str]) -> Iterator[range]:
    """Yield the numbers of the lines that each match touches, counted from 0."""
    line, position = 0, 0
    for (start, end), *_ in text.matches(pattern):
        line += text.content.count("\n", position, start)
        position = start
        yield range(line, line + text.content.count("\n", start, max(start, end - 1)) + 1)


def lines_with(text: Text, pattern: re.Pattern[str]) -> set[int]:
    return set(itertools.chain.from_iterable(line_ranges(text, pattern)))


@lru_cache(maxsize=256)
def _compile(pattern: re.Pattern[str], alphabet: str) -> tuple[Any, bool]:
    """Return RE2's form of the pattern, or None if it is too large, and whether it means exactly the same."""
    options = re2.Options()
    options.log_errors = False
    try:
        translation = Translation(pattern, alphabet)
        return re2.compile(translation.source, options), translation.is_exact
    except (re2.error, RecursionError):
        return None, False
