"""junit.xml, in the shape that pytest's junit-10.xsd allows and every CI server reads."""

import io
import itertools

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from hwmatrix.results import CellResult, Results, Verdict
from hwmatrix.text import visible

_ELEMENTS: dict[Verdict, type[Error | Failure | Skipped]] = {
    Verdict.KNOWN: Skipped,
    Verdict.UNAVAILABLE: Skipped,
    Verdict.FAIL: Failure,
    Verdict.FIXED: Failure,
    Verdict.FLAKY: Failure,
    Verdict.ERROR: Error,
}


def junit_xml(results: Results) -> bytes:
    """A planned cell with no result is an error, so that a run cut short is never green."""
    done = {cell.id: cell for cell in results.cells}
    cells = [
        done.get(cell.id)
        or CellResult(
            **dict(cell), verdict=Verdict.ERROR, reason="The run is incomplete: this cell never ran."
        )
        for cell in results.due
    ]
    document = JUnitXml("hwmatrix")
    for scenario, its_cells in itertools.groupby(cells, lambda cell: cell.scenario):
        suite = TestSuite(visible(scenario))
        suite.add_testcases([_case(cell) for cell in its_cells])
        document.add_testsuite(suite)
    document.update_statistics()  # type: ignore[no-untyped-call]
    del document._elem.attrib["skipped"]  # The schema has no such attribute here.
    stream = io.BytesIO()
    document.write(stream)
    return stream.getvalue()


def _case(cell: CellResult) -> TestCase:
    # Jenkins splits the class name at its last dot.
    case = TestCase(cell.id, f"hwmatrix.{visible(cell.scenario).replace('.', '_')}", cell.seconds)
    if element := _ELEMENTS.get(cell.verdict):
        kind = "pytest.xfail" if cell.verdict is Verdict.KNOWN else cell.verdict.value
        outcome = element(visible(f"{cell.verdict}: {cell.reason}"), kind)
        summary = (
            cell.diagnosis.summary if cell.diagnosis and cell.diagnosis.summary not in cell.reason else ""
        )
        outcome.text = visible("\n\n".join(filter(None, (cell.reason, summary, cell.rerun, cell.output))))
        case.result = [outcome]
    return case
