"""Rewrites a Python regular expression for RE2, which searches in time linear in the text.

The two dialects differ on `\\w`, `\\s`, `\\Z`, `{,3}` and `(?x)`, among others. To keep its meaning, the
pattern is read by Python's own parser, and Python's own matcher decides which characters each class holds.
"""

import re
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

_NO_CHARACTER = r"[^\x00-\x{10ffff}]"
_ANY_TEXT = "(?s:.*)"
_MOST_REPEATS = 1000  # RE2 refuses a higher count.


class Translation:
    """A pattern in RE2's syntax, for texts that hold only the characters of the sorted `alphabet`.

    RE2 has no look-around, back-reference or atomic group. Where the pattern needs one, `is_exact` is false,
    and `source` matches wherever the pattern does and perhaps elsewhere too.
    """

    def __init__(self, pattern: re.Pattern[str], alphabet: str) -> None:
        self._alphabet = alphabet
        self.is_exact = True
        self.source = self._sequence(_parser.parse(pattern.pattern, pattern.flags), pattern.flags)

    def _sequence(self, nodes: Any, flags: int) -> str:
        return "".join(self._node(node, flags) for node in nodes)

    def _node(self, node: Any, flags: int) -> str:
        match node[0].name, node[1]:
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN", _:
                return self._character_class(node, flags)
            case "AT", anchor:
                return self._anchor(anchor.name, flags)
            case "BRANCH", (_, branches):
                return f"(?:{'|'.join(self._sequence(branch, flags) for branch in branches)})"
            case "SUBPATTERN", (group, added, removed, body):
                inner_flags = _compiler._combine_flags(flags, added, removed)
                return f"({'' if group else '?:'}{self._sequence(body, inner_flags)})"
            case "MAX_REPEAT" | "MIN_REPEAT" as kind, (least, most, body):
                lazy = "?" if kind == "MIN_REPEAT" else ""
                return f"(?:{self._sequence(body, flags)}){self._count(least, most)}{lazy}"
            case "ASSERT" | "ASSERT_NOT", _:
                return self._inexact("")
        return self._inexact(_ANY_TEXT)

    def _character_class(self, node: Any, flags: int) -> str:
        one = _parser.SubPattern(_parser.State(), [node])
        many = _parser.SubPattern(one.state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, one))])
        many.state.flags = flags
        runs = _compiler.compile(many, flags).findall(self._alphabet)
        ranges = "".join(rf"\x{{{ord(run[0]):x}}}-\x{{{ord(run[-1]):x}}}" for run in runs)
        return f"[{ranges}]" if ranges else _NO_CHARACTER

    def _anchor(self, name: str, flags: int) -> str:
        match name:
            case "AT_BEGINNING" if flags & re.MULTILINE:
                return "(?m:^)"
            case "AT_END" if flags & re.MULTILINE:
                return "(?m:$)"
            case "AT_BEGINNING" | "AT_BEGINNING_STRING":
                return r"\A"
            case "AT_END_STRING":
                return r"\z"
            case "AT_BOUNDARY" if "".join(re.findall(r"\w", self._alphabet)).isascii():
                return r"\b"  # RE2's words are made of ASCII letters only.
        return self._inexact("")

    def _count(self, least: int, most: int) -> str:
        unbounded = most == _parser.MAXREPEAT
        if (least if unbounded else most) > _MOST_REPEATS:
            return self._inexact("*")
        return f"{{{least},{'' if unbounded else most}}}"

    def _inexact(self, wider: str) -> str:
        self.is_exact = False
        return wider
