"""What the reports say about counts, notes and files, and that their stock sentences are true."""

from xml.etree import ElementTree

import pytest
from reporting import call_on, make_results, name, save, small_project

OLD, NEW = name("Nehalem"), name("Haswell")
WHEEL = {"version": "1", "sha256": "d" * 64, "layer": "own", "file": "mine-1.whl", "path": "dist/mine-1.whl"}


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path)


def report(project, changes, earlier=()):
    """Report a run after the given earlier nights, and return the text of each report by its name."""
    history = []
    for night, verdicts in enumerate(earlier):
        history += ["--history", save(project / f"{night}.json", make_results(project, verdicts, night))]
    outcome = call_on(project, "report", [make_results(project, changes, len(earlier))], *history)
    files = ("junit.xml", "summary.md", "index.html")
    return {"terminal": outcome.stdout} | {file: (outcome.reports / file).read_text() for file in files}


def suite(*outcomes):
    return [{"name": f"t{number}", "outcome": outcome} for number, outcome in enumerate(outcomes)]


def test_every_report_counts_the_tests_of_passing_and_failing_cells(project):
    broken = {"verdict": "fail", "tests": suite("passed", "failed", "failed", "crashed")}
    for text in report(project, {OLD: broken, NEW: {"tests": suite("passed", "passed", "skipped")}}).values():
        assert "1 passed, 2 failed, 0 skipped, 1 crashed" in text
        assert "2 passed, 0 failed, 1 skipped" in text


def test_every_report_shows_the_note_of_a_passing_cell(project):
    for text in report(project, {NEW: {"notes": ["It fell back to 1.0.\x1b[0m"]}}).values():
        assert "It fell back to 1.0." in text
        assert "\x1b" not in text


def test_every_report_names_the_file_that_ran_with_its_digest(project):
    for text in report(project, {NEW: {"resolved": {"mine": WHEEL}}}).values():
        assert "mine-1.whl" in text
        assert "d" * 64 in text


def test_a_file_is_not_called_tested_when_its_only_cell_was_never_judged(project):
    texts = report(project, {NEW: {"verdict": "error", "resolved": {"mine": WHEEL}}})
    assert [file for file, text in texts.items() if "mine-1.whl" in text] == ["index.html"]
    assert "Files that ran" not in texts["index.html"]


@pytest.mark.parametrize("verdict", ["pass", "known", "fail", "fixed", "flaky", "unavailable", "error"])
def test_only_a_failure_is_called_one(project, verdict):
    texts = report(project, {OLD: verdict}, [{}])
    everything = "".join(texts.values())
    assert "surprise" not in everything.lower()
    assert ("Failures, by cause" in everything) == (verdict in ("known", "fail", "flaky"))
    assert ("First failed" in everything) == (verdict in ("fail", "flaky"))
    assert "No cell is failing" not in everything


@pytest.mark.parametrize(
    ("nights", "sentence"),
    [
        ("pass fixed fail", "First failed 2030-01-03"),
        ("pass known fail", "Has failed unexpectedly since 2030-01-03"),
        ("pass fail fixed", "Fixed since 2030-01-03"),
        ("fail error error", "Has ended in an error since 2030-01-02"),
    ],
)
def test_a_verdict_is_dated_from_the_first_night_like_it(project, nights, sentence):
    *earlier, tonight = ({OLD: verdict} for verdict in nights.split())
    assert sentence in report(project, tonight, earlier)["index.html"]


def test_a_cell_that_runs_again_after_an_error_is_a_change(project):
    texts = report(project, {}, [{}, {OLD: "error"}])
    assert f"{OLD}: was error, is pass" in texts["terminal"]
    assert "No cell has changed" not in "".join(texts.values())


def test_the_reason_of_one_cell_is_not_claimed_for_its_whole_group(project):
    diagnosis = {"kind": "segfault", "summary": "SIGSEGV", "library": "libx.so"}
    changes = {
        cell: {"verdict": "fail", "reason": f"SIGSEGV in {cell}", "diagnosis": diagnosis}
        for cell in (OLD, NEW)
    }
    assert "2 cells: For example: SIGSEGV in" in report(project, changes)["summary.md"]


def test_a_skipped_test_is_not_called_unavailable_or_given_its_cells_reason(project):
    texts = report(
        project, {OLD: {"verdict": "fail", "reason": "t1 failed", "tests": suite("skipped", "failed")}}
    )
    skipped = ElementTree.fromstring(texts["junit.xml"]).find(".//skipped")
    assert skipped.attrib == {"message": "skipped: the test was skipped", "type": "skipped"}


def test_a_failed_test_is_not_put_down_to_an_exception_that_was_only_logged(project):
    failed = {"name": "test_sum", "outcome": "failed", "message": "assert 41 == 42"}
    diagnosis = {"kind": "exception", "summary": "KeyError: handled"}
    texts = report(project, {OLD: {"verdict": "fail", "tests": [failed], "diagnosis": diagnosis}})
    assert "KeyError" not in "".join(texts.values())
    assert "test_sum failed: cpu is Nehalem and python is 3.11" in texts["terminal"]
    assert "assert 41 == 42" in texts["summary.md"]
