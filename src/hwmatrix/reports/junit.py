"""junit.xml, in the shape that pytest's junit-10.xsd allows and every CI server reads."""

import io
from collections import Counter, defaultdict
from collections.abc import Sequence

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from hwmatrix.analysis.merging import WORST_FIRST
from hwmatrix.analysis.overview import Cause, Overview
from hwmatrix.analysis.wording import caveats, clip
from hwmatrix.base.text import count, escape_controls, head_and_tail
from hwmatrix.results import CellResult, SuiteTest, Verdict

MAX_BYTES = 29_000_000
"""GitLab drops a file over 30 MB."""

_MOST_TEXT, _LEAST_TEXT, _MOST_MESSAGE = 16_000, 120, 1000

_ELEMENTS: dict[Verdict, type[Error | Failure | Skipped]] = {
    Verdict.KNOWN: Skipped,
    Verdict.UNAVAILABLE: Skipped,
    Verdict.FAIL: Failure,
    Verdict.FIXED: Failure,
    Verdict.FLAKY: Failure,
    Verdict.ERROR: Error,
}


def junit_xml(overview: Overview) -> bytes:
    """To stay within the limit, texts are shortened first. After that, cells share a case."""
    cells = _cases(overview)
    with_text = sum(cell.verdict is not Verdict.PASS for cell in cells)
    room, cases = max(_LEAST_TEXT, min(_MOST_TEXT, MAX_BYTES // (with_text + 1))), len(cells)
    while len(document := _document(_folded(cells, cases), room)) > MAX_BYTES:
        if room > _LEAST_TEXT:
            room = max(_LEAST_TEXT, int(room * 0.7 * MAX_BYTES / len(document)))
        else:
            cases = int(cases * 0.9 * MAX_BYTES / len(document))
    return document


def _cases(overview: Overview) -> list[CellResult]:
    """A planned cell with no result is an error, as is a problem of the whole, so that neither is green."""
    never_ran = "The run is incomplete: this cell never ran."
    cells = [
        cell
        if isinstance(cell, CellResult)
        else CellResult(**dict(cell), verdict=Verdict.ERROR, reason=never_ran)
        for cell in overview.cells
    ]
    cells += [_test_case(cell, test) for cell in overview.results.cells for test in cell.tests]
    shown = ("missing", "unfinished") if "missing" in overview.counts else ()
    return cells + [
        _stand_in(problem.kind, Verdict.ERROR, "\n".join([problem.summary, *problem.lines]))
        for problem in overview.problems
        if problem.kind not in shown
    ]


def _test_case(cell: CellResult, test: SuiteTest) -> CellResult:
    """One of the project's own tests. Where its cell's failure is known, so is its own."""
    broken = Verdict.KNOWN if cell.verdict is Verdict.KNOWN else Verdict.FAIL
    return CellResult(
        id=f"{cell.id}::{test.name}",
        scenario=cell.scenario,
        axes=cell.axes,
        verdict={"passed": Verdict.PASS, "skipped": Verdict.UNAVAILABLE}.get(test.outcome, broken),
        reason=f"the test {test.outcome.replace('skipped', 'was skipped')}: {test.message or cell.reason}",
        seconds=test.seconds,
    )


def _stand_in(name: str, verdict: Verdict, reason: str) -> CellResult:
    return CellResult(id=name, scenario="_results", axes={}, verdict=verdict, reason=reason)


def _folded(cells: Sequence[CellResult], keep: int) -> Sequence[CellResult]:
    if keep >= len(cells):
        return cells
    ordered = sorted(cells, key=lambda cell: WORST_FIRST.index(cell.verdict))
    rest = Counter(cell.verdict for cell in ordered[keep:])
    return ordered[:keep] + [
        _stand_in(count(number, f"more {verdict} cell"), verdict, "They are listed in results.json.")
        for verdict, number in rest.items()
    ]


def _document(cells: Sequence[CellResult], room: int) -> bytes:
    by_scenario: dict[str, list[TestCase]] = defaultdict(list)
    for cell in cells:
        by_scenario[cell.scenario].append(_case(cell, room))
    document = JUnitXml("hwmatrix")
    for scenario, cases in by_scenario.items():
        suite = TestSuite(escape_controls(scenario))
        suite.add_testcases(cases)
        document.add_testsuite(suite)
    document.update_statistics()  # type: ignore[no-untyped-call]
    del document._elem.attrib["skipped"]  # The schema has no such attribute here.
    stream = io.BytesIO()
    document.write(stream)
    return stream.getvalue()


def _case(cell: CellResult, room: int) -> TestCase:
    # Jenkins splits the class name at its last dot.
    case = TestCase(
        escape_controls(cell.id), f"hwmatrix.{escape_controls(cell.scenario).replace('.', '_')}", cell.seconds
    )
    if element := _ELEMENTS.get(cell.verdict):
        kind = "pytest.xfail" if cell.verdict is Verdict.KNOWN else cell.verdict.value
        message = f"{cell.verdict}{' (simulated)' if cell.simulated else ''}: {cell.reason}"
        outcome = element(clip(escape_controls(message), min(room, _MOST_MESSAGE)), kind)
        cause = Cause([cell])
        parts = (cell.reason, cause.evidence, cause.advice, cell.rerun, cell.output)
        outcome.text = escape_controls(head_and_tail("\n\n".join(filter(None, parts)), room))
        case.result = [outcome]
    if notes := caveats(cell):
        case.system_out = notes
    return case
