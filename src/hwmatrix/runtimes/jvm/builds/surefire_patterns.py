"""Translates Surefire's patterns for classes, methods and groups."""

import re
from collections.abc import Iterable, Sequence

from hwmatrix.runtimes.jvm.selection import Selection, ant_pattern

_DEFAULT_INCLUDES = ("**/Test*.java", "**/*Test.java", "**/*Tests.java", "**/*TestCase.java")
_DEFAULT_EXCLUDES = ("**/*$*",)
_OPERATORS = {"AND": "&", "&&": "&", "OR": "|", "||": "|", "NOT": "!"}


def select_classes(includes: Sequence[str], excludes: Sequence[str]) -> Selection:
    """Translate `includes` and `excludes`. Each has a default, which applies while it is empty."""
    included, excluded = _split(includes or _DEFAULT_INCLUDES), _split(excludes or _DEFAULT_EXCLUDES)
    excluded += [each for each in included if each.startswith("!")]
    wanted = [_translate(each) for each in included if not each.startswith("!")]
    unwanted = [_translate(each.removeprefix("!").strip()) for each in excluded]
    names_methods = any(methods for _, methods in wanted)
    return Selection(
        classes=[classes for classes, _ in wanted],
        exclude_classes=[classes for classes, methods in unwanted if not methods],
        tests=[_tests(*each) for each in wanted] if names_methods else [],
        exclude_tests=[_tests(classes, methods) for classes, methods in unwanted if methods],
    )


def tag_expressions(groups: str) -> list[str]:
    """Translate `groups`. For JUnit 4 it names categories, and may spell its operators as words."""
    text = re.sub(r"\b(AND|OR|NOT)\b|&&|\|\|", lambda found: _OPERATORS[found[0]], groups)
    return _split([re.sub(r"\.class\b", "", text)])


def _split(texts: Iterable[str]) -> list[str]:
    return [part.strip() for text in texts for part in text.split(",") if part.strip()]


def _translate(pattern: str) -> tuple[str, str]:
    """Return regular expressions for the path of a class file, and for methods if the pattern names any."""
    if found := re.fullmatch(r"%regex\[(.*?)(?:#(.*))?\]", pattern):
        return found[1] or ".*", found[2] or ""
    glob, _, methods = (part.strip() for part in pattern.partition("#"))
    stem = re.sub(r"\.(java|class|\*)$", "", glob or "*").replace(".", "/")
    classes = ant_pattern(stem if stem.startswith("**/") else f"**/{stem}")
    return rf"{classes}\.class", "|".join(ant_pattern(each.strip()) for each in methods.split("+") if each)


def _tests(classes: str, methods: str) -> str:
    stem = re.sub(r"\\?\.class$", "", classes)
    return f"(?:{stem})#(?:{methods or '.*'})"
