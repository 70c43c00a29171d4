"""The excerpt of a cell's output holds what explains its verdict, in every report."""

import base64
import html
import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reporting import call_on, make_results, small_project, with_cells
from support import python, run, shell, write_files, write_project

from hwmatrix.diagnose.excerpt import excerpt
from hwmatrix.results import SuiteTest

NOISY_PYTEST = """
    import atexit, traceback
    import pytest

    def noise():
        for n in range(300):
            print(f"step {n} " + "." * 60)
            try:
                raise KeyError(f"handled {n}")
            except KeyError:
                traceback.print_exc()

    atexit.register(noise)

    @pytest.mark.parametrize("n", range(100))
    def test_fine(n):
        noise() if n == 0 else None

    def check_total(total):
        assert total == 42, "the total is wrong"

    class TestSums:
        def test_total(self):
            noise()
            check_total(41)

    def test_second():
        noise()
        raise OSError("the second failure")
"""
IN_PYTEST = ["E       AssertionError: the total is wrong", "TestSums.test_total", "test_it.py:19"]
NOISY_JUNIT = """
    import org.junit.jupiter.api.*;

    class SumTest {
        static void noise() {
            for (int n = 0; n < 100; n++) new IllegalStateException("handled " + n).printStackTrace();
        }
        @BeforeAll static void before() { noise(); }
        @AfterAll static void after() { noise(); }
        @Test void fine() {}
        @Test void total() {
            noise();
            Assertions.assertEquals(42, 41, "the total is wrong");
        }
    }
"""
JUNIT = "org.junit.platform:junit-platform-console-standalone:1.10.2"
NOISE = "seq -f 'step %g of the work' 3000"
CRASHING = "import ctypes\ndef test_crash():\n    print('x\\n' * 9000, flush=True)\n    ctypes.string_at(0)"
THROWING = """
    import atexit
    atexit.register(print, "cleaning up\\n" * 2000)
    print("starting\\n" * 2000, flush=True)
    def load():
        raise ValueError("the model is too new")
    load()
"""
EXPLANATIONS = {
    "pytest": IN_PYTEST,
    "pytest-live": IN_PYTEST,
    "pytest-native": ["AssertionError: the total is wrong", "line 19, in check_total"],
    "pytest-crash": ["Fatal Python error: Segmentation fault", "line 4 in test_crash"],
    "junit": ["AssertionFailedError: the total is wrong", "at SumTest.total(SumTest.java:12)"],
    "script": ["ValueError: the model is too new", "line 5, in load"],
    "loader": ["error while loading shared libraries: libgone.so.1"],
    "forbidden": ["falling back to scalar code"],
}


def pytest_suite(folder, *arguments):
    return {"suite": {"runner": "pytest", "paths": f"../../{folder}", "args": list(arguments)}}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("excerpts")
    write_files(folder, {"noisy/test_it.py": NOISY_PYTEST, "crashing/test_it.py": CRASHING})
    compile_junit_test(folder)
    loader = "tool: error while loading shared libraries: libgone.so.1: cannot open shared object file"
    scenarios = {
        "pytest": pytest_suite("noisy", "-v"),
        "pytest-live": pytest_suite("noisy", "-s", "--color=yes"),
        "pytest-native": pytest_suite("noisy", "-s", "--tb=native"),
        "pytest-crash": pytest_suite("crashing", "-s"),
        "junit": {"frameworks": ["jvm"], "suite": {"runner": "junit", "paths": "../../classes"}},
        "script": python(THROWING),
        "forbidden": shell(
            f"{NOISE}; echo falling back to scalar code; {NOISE}", expect={"not_output": r"fall\w+ back"}
        ),
        "loader": shell(f"{NOISE}; echo '{loader}: No such file or directory'; {NOISE}; exit 127"),
    }
    frameworks = {"py": {"pip": "pytest"}, "jvm": {"maven": JUNIT}}
    return run(write_project(folder, scenarios, frameworks, framework=["py", "jvm"]), "sandbox")


def compile_junit_test(folder):
    """Compile the test in a cell, which has the JDK and the jars, and unpack the class that it prints."""
    script = "javac -d . SumTest.java && base64 SumTest.class"
    scenario = shell(script, frameworks=["jvm"], files={"SumTest.java": NOISY_JUNIT})
    project = write_project(
        folder / "build", {"javac": scenario}, {"jvm": {"maven": JUNIT}}, framework=["jvm"]
    )
    built = run(project, "sandbox")
    assert built.code == 0, built.cells[0]["output"]
    write_files(folder, {"classes/SumTest.class": base64.b64decode(built.cells[0]["output"])})


def page_outputs(reports):
    data = json.loads(re.search(r'id="data">(.*?)</script>', (reports / "index.html").read_text())[1])
    return {cell["id"]: cell["output"] is not None and data["pool"][cell["output"]] for cell in data["cells"]}


def junit_texts(reports):
    cases = ElementTree.parse(reports / "junit.xml").iter("testcase")
    return {case.get("name"): case.findtext("failure") for case in cases}


@pytest.mark.engine
@pytest.mark.parametrize("scenario", EXPLANATIONS)
def test_every_report_holds_what_explains_the_verdict(outcome, scenario, tmp_path):
    cell = outcome.cell(scenario)
    assert (cell["verdict"], len(cell["output"]) <= 4100) == ("fail", True)
    reports = call_on(tmp_path, "report", [with_cells(outcome.results, [cell])]).reports
    in_markdown = html.unescape(re.findall("(?s)<pre>(.*?)</pre>", (reports / "summary.md").read_text())[-1])
    for text in (
        cell["output"],
        page_outputs(reports)[cell["id"]],
        junit_texts(reports)[cell["id"]],
        in_markdown,
    ):
        for line in EXPLANATIONS[scenario]:
            assert line in text


@pytest.mark.engine
def test_a_second_failure_and_the_calls_between_are_kept_too(outcome):
    output = outcome.cell("pytest")["output"]
    assert "E       OSError: the second failure" in output
    assert ">       check_total(41)" in output


@pytest.mark.engine
def test_a_failed_tests_own_case_holds_its_traceback(outcome):
    texts = junit_texts(outcome.reports)
    second = texts[f"{outcome.cell('pytest')['id']}::noisy/test_it.py::test_second"]
    assert '>       raise OSError("the second failure")' in second
    assert "check_total" not in second
    assert "at SumTest.total(SumTest.java:12)" in texts[f"{outcome.cell('junit')['id']}::SumTest::total()"]


REPORT = """\
_____________ test_total _____________

    def test_total():
>       assert total() == 42
E       assert 41 == 42

test_it.py:7: AssertionError
------------ Captured stdout call ------------
"""
FAILED = {"name": "test_it.py::test_total", "outcome": "failed", "message": "assert 41 == 42"}
DISTRACTIONS = [
    "\n",
    "progress\r",
    "x" * 900 + "\n",
    "E   a line that only looks like an error\n",
    "_____ a banner _____\n",
    'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 1\n',
    "java.lang.IllegalStateException: handled\n\tat A.b(A.java:1)\n",
    "Fatal Python error: in a child\n",
    "[... 12 characters left out ...]\n",
]
noise = st.lists(st.tuples(st.sampled_from(DISTRACTIONS), st.integers(1, 60)), max_size=6).map(
    lambda runs: "".join(text * times for text, times in runs) + "\n"
)


@settings(derandomize=True, deadline=None)
@given(noise, noise, st.lists(st.integers(500, 5000), min_size=1, max_size=3))
def test_a_traceback_survives_any_noise_and_any_series_of_cuts(before, after, limits):
    text = before + REPORT + after
    for limit in limits:
        text = excerpt(text, limit, [SuiteTest(**FAILED)])
        assert len(text) <= limit
        for line in ("_ test_total _", ">       assert total()", "E       assert 41 == 42", "test_it.py:7"):
            assert line in text


def test_a_second_cut_counts_what_the_first_left_out():
    whole = "".join(f"line {n}\n" for n in range(5000))
    text = excerpt(excerpt(whole, 4000, key_lines=["line 2500"]), 600, key_lines=["line 2500"])
    gap = r"\n\[\.\.\. (\d+) characters left out \.\.\.\]\n"
    assert "\nline 2500\n" in text
    assert len(re.sub(gap, "", text)) + sum(map(int, re.findall(gap, text))) == len(whole)


def test_every_failure_of_a_large_report_keeps_its_traceback(tmp_path):
    results = make_results(small_project(tmp_path))
    failing = results["cells"][0] | {"verdict": "fail", "tests": [FAILED]}
    cells = [
        failing | {"id": f"c{n}", "output": f"{n:9}\n" * 190 + REPORT + "after\n" * 300} for n in range(1000)
    ]
    reports = call_on(tmp_path, "report", [with_cells(results, cells)]).reports
    for texts in (page_outputs(reports), junit_texts(reports)):
        assert all("E       assert 41 == 42" in (texts[cell["id"]] or "") for cell in cells)
