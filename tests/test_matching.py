"""Patterns keep Python's meaning, and a search ends in bounded time."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hwmatrix.errors import CellError
from hwmatrix.verdict import matching
from hwmatrix.verdict.matching import Output, Text

ATOMS = [*"ab.é1 ^$", r"\w", r"\W", r"\d", r"\s", r"\S", r"\n", r"\A", r"\Z", r"[^\W\d]", "[^a]", "[a-é]"]
ATOMS += [r"\b", r"\B", "(?<=a)", r"(?<!\w)", "a{e}", r"[\b]"]
LEADING = ["", "", "", ".*", ".+", ".*?", ".++", r"\w+", r"\S*", "(.*)", r"(\w+)?", r"(\s*)+", "(?s).+"]
LEADING += ["[^a]*", r"(?i)[]\sa]+"]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.tuples(inner, inner).map("".join),
        st.tuples(inner, inner).map("(?:{0[0]}|{0[1]})".format),
        st.tuples(inner, st.sampled_from(["*", "+", "?", "*?", "{,2}", "{2}"])).map(
            "(?:{0[0]}){0[1]}".format
        ),
        st.tuples(st.sampled_from(["", "?i:", "?s:", "?a:", "?x:", "?=", "?!", "?>"]), inner).map(
            "({0[0]}{0[1]})".format
        ),
    ),
    max_leaves=6,
)


def spans(pattern, content):
    return [match[0] for match in Text(content).matches(pattern)]


@settings(max_examples=1500)
@given(st.sampled_from(LEADING), PATTERNS, st.text("abAéÉ1٣ \xa0\v\n_█", min_size=1, max_size=12))
def test_a_pattern_is_found_exactly_where_python_finds_it(leading, source, content):
    assume("?a:" not in source or content.isascii())  # Python's own search misreads a leading (?a:\W).
    pattern = re.compile(leading + source, re.MULTILINE)
    assert spans(pattern, content) == [match.span() for match in pattern.finditer(content)]


@pytest.mark.filterwarnings("ignore:Possible nested set")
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
        r"(?a)\w+\b",
        r"(?i)\w+",
        r"(?x) \b E rror  # a [comment {e}",
        r"\w+",
        r"(.+)\1",
        r"(\w+){0}rror",
        r"\w*s|or",
        r"Error{e}",
        r"r{1, 2}",
        r"Er{,2}o{}?",
        r"[[:alpha:]]",
        r"\N{WARNING SIGN}",
        r"\\w|\\{s}",
    ],
)
def test_rarer_syntax_keeps_its_meaning(source):
    pattern = re.compile(source, re.MULTILINE)
    contents = ["no Error\n", "Errors: 1", "éError", "an Error Error\nx", "fine", "\u26a0\ufe0fError x\xb2"]
    for content in (*contents, "Error{e} r{1, 2} a] \\w \\{s}"):
        assert spans(pattern, content) == [match.span() for match in pattern.finditer(content)]


@pytest.mark.parametrize(
    "source",
    [
        ".*Error.*",
        "(?i).*error.*",
        ".+Error",
        "(.*)Error",
        r"\w*Error",
        "[a-z]*Error",
        r".*\bError\b",
        "(?s).*Error",
    ],
)
def test_a_huge_line_is_searched_within_the_limit(source):
    """Starting afresh at each character would take days."""
    pattern, line = re.compile(source, re.MULTILINE), "x" * 3_000_000
    assert not Text(line).contains(pattern)
    for content in (f"{line} Error {line}", f"{line}\nan Error", f"an Error\n{line}"):
        assert len(spans(pattern, content)) == 1


@pytest.mark.parametrize(
    ("source", "content"),
    [("(a|aa)+$", "a" * 80 + "b"), ("a.*b.*c.*[de]", "abc" * 5000), ("a(?:.*[yz])?", "a" * 200_000)],
    ids=["exponential", "polynomial", "many-matches"],
)
def test_a_search_that_cannot_finish_is_an_error_and_not_a_miss(monkeypatch, source, content):
    monkeypatch.setattr(matching, "_BASE_SECONDS", 0.2)
    monkeypatch.setattr(matching, "_SECONDS_PER_CHARACTER", 0)
    with pytest.raises(CellError, match="did not finish"):
        spans(re.compile(source), content)


@pytest.mark.parametrize("source", ["a{4000000000}", "(?:(a{999}){999}){999,}"])
def test_a_count_that_would_fill_the_memory_is_refused(source):
    with pytest.raises(CellError, match="repeats"):
        Text("a").contains(re.compile(source))


@given(
    st.lists(st.text("ab ", min_size=1), min_size=1),
    st.sampled_from(["\n", "\r\n", "\r", "\r\r\n", "\n\r", "\x1b[0m\r\n", "\r\x1b[K", "\x1b(B\x1b[m\n"]),
    st.sampled_from(["", "\x1b[1;31m", "\x1b[38:5:9m", "\x1b]8;;file:///a\x1b\\"]),
)
def test_line_ends_and_colours_do_not_change_the_lines(lines, end, colour):
    output = Output("".join(colour + line + end for line in lines))
    assert output.visible.content == "".join(f"{line}\n" for line in lines)
