"""Makes the data from which the page's script lists the functions of the coverage."""

import re
from collections.abc import Iterator
from itertools import islice, zip_longest

import pycxxfilt

from hwmatrix.analysis.coverage import CoverageOverview
from hwmatrix.analysis.wording import clip
from hwmatrix.base.text import escape_controls
from hwmatrix.coverage import Function

MAX_FUNCTIONS = 50_000
_LONGEST_NAME, _LONGEST_SYMBOL = 300, 2000
"""In characters. A longer symbol is not demangled, since its name can be vast."""
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}(?= \(\.|$)")
_RUST_ESCAPE = re.compile(r"(?:(?<![^:])_)?\$(\w+)\$|\.\.")
_RUST_SIGNS = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}


def coverage_data(overview: CoverageOverview) -> dict[str, object]:
    """A function is its name, its library's place, and the places of three lists of words in `lists`."""
    lists: dict[tuple[str, ...], int] = {}

    def place_of(words: tuple[str, ...]) -> int:
        return lists.setdefault(words, len(lists))

    shown = sorted(islice(_in_turns(overview), MAX_FUNCTIONS), key=lambda each: each[0])
    functions = [
        [
            escape_controls(clip(demangled(function.name), _LONGEST_NAME)),
            library,
            *map(place_of, (function.features, function.features_ran, function.ran_on)),
        ]
        for library, function in shown
    ]
    return {
        "libraries": [escape_controls(each.name) for each in overview.libraries],
        "functions": functions,
        "lists": [list(map(escape_controls, words)) for words in lists],
        "total": len(overview.coverage.functions),
    }


def _in_turns(overview: CoverageOverview) -> Iterator[tuple[int, Function]]:
    """Yield one function of each library in turn, so that a large library does not crowd out the others."""
    for turn in zip_longest(*(each.functions for each in overview.libraries)):
        yield from ((library, function) for library, function in enumerate(turn) if function)


def demangled(symbol: str) -> str:
    """Spell a name of C++ or Rust as its source does. Any other name stays as it is."""
    if not symbol.startswith(("_Z", "_R")) or len(symbol) > _LONGEST_SYMBOL:
        return symbol
    try:
        name = pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol
    path, is_older_rust = _RUST_HASH.subn("", name)  # That scheme is C++'s, with escapes and a hash.
    return _RUST_ESCAPE.sub(_unescaped, path) if is_older_rust else name


def _unescaped(escape: re.Match[str]) -> str:
    if not escape[1]:
        return "::"
    if re.fullmatch(r"u[0-9a-f]{2,5}", escape[1]):
        return chr(int(escape[1][1:], 16))
    return _RUST_SIGNS.get(escape[1], escape[0])
