"""Reads the tests in a file of JUnit XML, in the dialects of the tools that write it."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

MAX_BYTES = 256 << 20

_TRACE_CHARACTERS = 32_000
_WENT_WRONG = re.compile("fail(ed|ure)?|error(ed)?|time(d ?)?out|crash(ed)?|aborted", re.IGNORECASE)
_NOT_RUN = re.compile("not ?run|skip(ped)?|disabled|ignored|pending|suppressed|todo", re.IGNORECASE)
_COULD_NOT_RUN = re.compile("Unable to find executable|Required Files? Missing|Fixture dependency failed")
"""CTest fails for these, and yet writes them as skipped."""


class Case(NamedTuple):
    name: str
    outcome: str
    """It is `passed`, `skipped` or `failed`."""
    seconds: float = 0
    message: str = ""
    report: str = ""


class ResultFile(NamedTuple):
    cases: list[Case]
    failure_status: int
    """What the tool that wrote it exits with if a test fails."""


def read_result_file(path: Path) -> ResultFile:
    """Read a file, or raise ValueError with a clause that says what is wrong with it."""
    from junitparser import JUnitXml, JUnitXmlError  # The noxfile reads a matrix without it.

    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        root = JUnitXml.fromfile(str(path))._elem  # Its classes hide most of what tools add
        cases = list(_cases_in(root))
    except JUnitXmlError:
        raise ValueError("is not JUnit XML, which starts with <testsuites> or <testsuite>") from None
    except (ParseError, SyntaxError, LookupError, ValueError) as error:
        raise ValueError(f"is cut short, or is not XML: {error}") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    return ResultFile(cases, _failure_status(root))


def _cases_in(group: Element) -> Iterator[Case]:
    """Yield the cases, and one more for a group that has a failure which none of them shows."""
    cases: list[Case] = []
    for child in group:
        if child.tag in ("testsuite", "testsuites"):
            cases += _cases_in(child)
        elif child.tag == "testcase":
            cases.append(_case(child, group))
    yield from cases
    name, own = group.get("name") or "the whole file", _problems(group)
    counted = sum(_number(group.get(key)) for key in ("failures", "errors"))
    if own:
        yield Case(name, "failed", 0, *_describe(own, group))
    elif counted and all(case.outcome != "failed" for case in cases):
        output = _describe([], group)[1]
        yield Case(name, "failed", 0, f"it counts {counted:.0f} as failed, and names none", output)


def _case(element: Element, suite: Element) -> Case:
    group = element.get("classname") or suite.get("name") or ""
    name = "::".join(dict.fromkeys(filter(None, (group, element.get("name"))))) or "a test with no name"
    states, seconds = [element.get(key, "") for key in ("status", "result")], _number(element.get("time"))
    skips = element.findall("skipped")
    problems = _problems(element) or [
        each for each in skips if _COULD_NOT_RUN.search(each.get("message", ""))
    ]
    # Node's runner writes a `todo` that fails as both, and does not count it.
    is_todo = any(each.get("type") == "todo" for each in skips)
    if (problems or any(map(_WENT_WRONG.fullmatch, states))) and not is_todo:
        return Case(name, "failed", seconds, *_describe(problems, element))
    if skips or any(map(_NOT_RUN.fullmatch, states)):
        return Case(name, "skipped", seconds, _describe(skips, element)[0])
    return Case(name, "passed", seconds)


def _problems(element: Element) -> list[Element]:
    return [child for child in element if child.tag in ("failure", "error")]


def _describe(results: list[Element], owner: Element) -> tuple[str, str]:
    """Return the first line that tells of some results, and all their text with the owner's output."""
    said = [text for each in results for text in (each.get("message"), each.text, each.get("type")) if text]
    printed = [
        each.text[-_TRACE_CHARACTERS:] for each in owner if each.tag.startswith("system-") and each.text
    ]
    message = next((line.strip() for text in said for line in text.splitlines() if line.strip()), "")
    return message[:1000], "\n".join([*(text[:_TRACE_CHARACTERS] for text in said), *printed])


def _number(text: str | None) -> float:
    """Read a count or a time. Surefire writes commas between the thousands."""
    with suppress(ValueError):
        if 0 <= (number := float((text or "").replace(",", ""))) < math.inf:
            return number
    return 0


def _failure_status(root: Element) -> int:
    is_ctests = any(
        "disabled" in each.attrib and "hostname" in each.attrib for each in root.iter("testsuite")
    )
    return 100 if "uuid" in root.attrib else 8 if is_ctests else 1
