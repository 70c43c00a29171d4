"""Patterns keep Python's meaning, whichever matcher searches for them."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hwmatrix.errors import CellError
from hwmatrix.verdict import matching
from hwmatrix.verdict.matching import Output, Text

ATOMS = [*"ab.é1 ^$", r"\w", r"\W", r"\d", r"\s", r"\S", r"\n", r"\A", r"\Z", r"[^\W\d]", "[^a]", "[a-é]"]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.tuples(inner, inner).map("".join),
        st.tuples(inner, inner).map("(?:{0[0]}|{0[1]})".format),
        st.tuples(inner, st.sampled_from(["*", "+", "?", "*?", "{,2}", "{2}"])).map(
            "(?:{0[0]}){0[1]}".format
        ),
        st.tuples(st.sampled_from(["", "?i:", "?s:", "?a:", "?x:"]), inner).map("({0[0]}{0[1]})".format),
    ),
    max_leaves=6,
)


@settings(max_examples=600)
@given(PATTERNS, st.text("abAéÉ1٣ \xa0\v\n_█", max_size=12))
def test_a_pattern_is_found_exactly_where_python_finds_it(source, content):
    assume("?a:" not in source or content.isascii())  # Python's own search misreads a leading (?a:\W).
    pattern = re.compile(source, re.MULTILINE)
    first, expected = next(Text(content).matches(pattern), None), pattern.search(content)
    assert (first and first[0][0]) == (expected and expected.start())


@pytest.mark.parametrize(
    "source",
    [
        r"(?<!no )Error",
        r".*Error(?!s)",
        r"(\w+) \1",
        r"\bError\b",
        r"\Brror",
        r"(?>E+)rror",
        r"E*+rror",
        r"r{2,2000}",
        r"(?:\w{1,900}){2,900}:",
        r"(no )?(?(1)Errors|Error)",
        r"(?-m:Error$)",
    ],
)
def test_patterns_that_re2_lacks_keep_their_meaning(source):
    pattern = re.compile(source, re.MULTILINE)
    for content in ("no Error\n", "Errors: 1", "éError", "an Error Error\nx", "fine"):
        assert Text(content).contains(pattern) == bool(pattern.search(content))
        assert [match[0] for match in Text(content).matches(pattern)] == [
            match.span() for match in pattern.finditer(content)
        ]


def test_a_search_that_cannot_finish_is_an_error_and_not_a_miss(monkeypatch):
    monkeypatch.setattr(matching, "_BASE_SECONDS", 0.2)
    with pytest.raises(CellError, match="did not finish"):
        Text("a" * 60 + "b").contains(re.compile(r"(a+)+(?=c)"))


@given(
    st.lists(st.text("ab ", min_size=1), min_size=1),
    st.sampled_from(["\n", "\r\n", "\r", "\r\r\n", "\n\r", "\x1b[0m\r\n", "\r\x1b[K", "\x1b(B\x1b[m\n"]),
    st.sampled_from(["", "\x1b[1;31m", "\x1b[38:5:9m", "\x1b]8;;file:///a\x1b\\"]),
)
def test_line_ends_and_colours_do_not_change_the_lines(lines, end, colour):
    output = Output("".join(colour + line + end for line in lines))
    assert output.visible.content == "".join(f"{line}\n" for line in lines)
