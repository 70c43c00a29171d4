"""Makes a log of any size, as people paste it, into a short and clean text."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hwmatrix.diagnose.logs.rules import knowledge

CHUNK = 1 << 20
_WHOLE = 150_000
"""A log up to this many characters is read whole. Of a longer one: its ends, and what is near a needle."""
_END, _BEFORE, _AFTER = 30_000, 400, 2500
_FIRST_PLACES, _LAST_PLACES = 1, 3
_MAX_LINE = 1500

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ESCAPES = re.compile(  # Also as editors and browsers show them.
    r"(?:\x1b|\^\[|\\x1b|\\033|\u241b|\ufffd)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"
)
_ONLY_LETTERS = bytes(byte if bytes([byte]).isalpha() else ord(" ") for byte in range(256))
_STAMP = (
    r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?(?: |$)"
    r"(?:\d\d[OE][ +]|std(?:out|err) F )?"
)
_PREFIX = re.compile(
    rf"(?:> ?)*(?:[^\t]+\t[^\t]+\t(?=\ufeff?\d{{4}}-))?\ufeff?(?:{_STAMP})?"  # A quotation, a job, a time.
    r"(?:[\w.-]+[-_]\d+ +\|(?: |$)|#\d+ \d+\.\d+(?: |$)"  # Compose, BuildKit.
    r"|\[(?:INFO|ERROR)\](?: |$)|##\[error\]|\[ *\d+\.\d+\] )?"
)
_TRACE = re.compile(r"( *)(?:Traceback \(most recent|Exception in thread )")
_TYPOGRAPHY = str.maketrans("\xa0\u2018\u2019\u201c\u201d", " ''\"\"", "\0\u200b\ufeff")


@dataclass(frozen=True)
class Log:
    text: str
    """It has no blank lines, and ends with a line feed."""
    numbers: list[int]
    """For each line, its number in the original."""

    def line_at(self, position: int) -> tuple[int, str]:
        start = self.text.rfind("\n", 0, position) + 1
        return self.numbers[self.text.count("\n", 0, start)], self.text[start : self.text.find("\n", start)]


def log_of(text: str) -> Log:
    return read_log(text[start : start + CHUNK] for start in range(0, len(text), CHUNK))


def read_log(chunks: Iterable[str]) -> Log:
    """Holds one chunk at a time, and a bounded number of excerpts."""
    excerpts: dict[str, list[tuple[int, str]]] = defaultdict(list)
    number = 1
    for chunk in _with_overlap(chunks):
        text, fresh = chunk
        number -= text.count("\n", 0, fresh)
        spans = list(_spans(text, whole=not excerpts and len(text) <= _WHOLE))
        counted = 0
        for start, end, needle in sorted(spans):
            number, counted = number + text.count("\n", counted, start), start
            excerpts[needle].append((number, text[start:end]))
            del excerpts[needle][_FIRST_PLACES : -1 if needle == "" else -_LAST_PLACES]
        number += text.count("\n", counted)

    lines: dict[int, str] = {}
    for first, excerpt in (each for found in excerpts.values() for each in found):
        for at, line in enumerate(excerpt.split("\n"), first):
            lines[at] = max(lines.get(at, ""), line, key=len)
    kept = {at: line for at, line in _cleaned(sorted(lines.items())) if line.strip()}
    return Log(textwrap.dedent("\n".join(kept.values())) + "\n", list(kept))


def _with_overlap(chunks: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Each chunk after the end of the one before, so that no excerpt is lost at a seam."""
    tail = ""
    for chunk in chunks:
        text = tail + chunk
        yield _COLOURS.sub("", text), len(_COLOURS.sub("", tail))
        tail = text[-(_BEFORE + _AFTER) :]


def _spans(text: str, whole: bool) -> Iterator[tuple[int, int, str]]:
    if whole:
        yield 0, len(text), ""
        return
    yield 0, _END, ""
    yield max(1, len(text) - _END), len(text), ""
    for needle in _likely_needles(text):
        first, last = text.find(needle), len(text)
        places = {first} if first >= 0 else set()
        while 0 < len(places) <= _LAST_PLACES and (last := text.rfind(needle, first + 1, last)) >= 0:
            places.add(last)
        for place in places:
            start = max(0, place - _BEFORE)
            end = text.rfind("\n", place + _MAX_LINE, place + _AFTER)
            yield text.find("\n", start, place) + 1 or start, end if end >= 0 else place + _AFTER, needle


def _likely_needles(text: str) -> Iterator[str]:
    """A log repeats few words, so one pass that lists them saves a pass for nearly every needle."""

    def words(of: str) -> list[bytes]:
        return of.encode(errors="replace").translate(_ONLY_LETTERS).split()

    vocabulary = b" ".join(set(words(text)))
    return (needle for needle in knowledge().needles if all(word in vocabulary for word in words(needle)))


def _cleaned(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    margin = ""
    for number, line in lines:
        line = _ESCAPES.sub("", line).rstrip()
        prefix = _PREFIX.match(line[:300])
        line = line[prefix.end() if prefix else 0 :].translate(_TYPOGRAPHY).replace("\r", " ")
        if len(line) > _MAX_LINE:
            line = f"{line[: _MAX_LINE // 2]} {line[-_MAX_LINE // 2 :]}"
        if trace := _TRACE.match(line):  # Its indentation tells the exception from the frames.
            margin = trace[1]
        elif line and not line.startswith(margin):
            margin = ""
        yield number, line.removeprefix(margin)
