"""`hwmatrix report`: reading, merging, history, and the files other than the page."""

import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from reporting import call, call_on, hostile_results, make_results, name, save, small_project, with_cells
from support import hwmatrix

from hwmatrix.analysis.history import MAX_NIGHTS, remember
from hwmatrix.analysis.overview import Overview
from hwmatrix.reports import junit
from hwmatrix.results import Results

OLD, NEW = name("Nehalem"), name("Haswell")


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path)


def read(outcome, file):
    return (outcome.reports / file).read_text()


def junit_errors(outcome):
    cases = ElementTree.parse(outcome.reports / "junit.xml").iter("testcase")
    return [case.get("name") for case in cases if case.find("error") is not None]


def test_shards_in_a_folder_merge_with_their_cell_folders(project):
    for index in (1, 2, 3):
        save(
            project / f"shards/{index}/results.json",
            make_results(project, {OLD: "known"}, shard=f"{index}/3"),
        )
    (folder := project / "shards/2/cells" / OLD).mkdir(parents=True)
    (folder / "output.log").write_text("kept")
    (folder / "link").symlink_to(project / "matrix.yaml")
    outcome = call(project, "report", "shards")

    whole = make_results(project, {OLD: "known"})["cells"]
    assert outcome.code == 0
    assert [(c["id"], c["verdict"]) for c in outcome.cells] == [(c["id"], c["verdict"]) for c in whole]
    assert [path.name for path in (outcome.reports / "cells" / OLD).iterdir()] == ["output.log"]
    assert call(project, "report", "reports").code == 0
    assert read(outcome, f"cells/{OLD}/output.log") == "kept"


def test_a_lost_shard_is_never_green(project):
    outcome = call_on(project, "report", [make_results(project, shard=shard) for shard in ("1/3", "3/3")])
    assert (outcome.code, outcome.results["finished"]) == (3, False)
    assert junit_errors(outcome) == [OLD, NEW]
    for report in (outcome.stdout, read(outcome, "summary.md"), read(outcome, "index.html")):
        assert "Nothing came from shard 2/3" in report
        assert "As expected" not in report
    assert call_on(project, "report", [make_results(project, shard="2/3")], "reports").code == 0


def test_an_unfinished_run_is_never_green_even_with_every_cell(project):
    outcome = call_on(project, "report", [make_results(project) | {"finished": False}])
    assert (outcome.code, junit_errors(outcome)) == (3, ["unfinished"])
    assert "Incomplete" in read(outcome, "summary.md")


def test_of_duplicates_the_worst_is_kept_and_the_conflict_shown(project):
    outcome = call_on(project, "report", [make_results(project), make_results(project, {OLD: "fail"})])
    assert (outcome.code, junit_errors(outcome)) == (3, ["conflict"])
    assert outcome.cell("load", cpu="Nehalem", python="3.11")["verdict"] == "fail"


@pytest.mark.parametrize(("verdict", "code"), [("known", 0), ("unavailable", 3), ("fixed", 1), ("error", 3)])
def test_the_exit_code_is_that_of_a_run(project, verdict, code):
    assert call_on(project, "report", [make_results(project, {OLD: verdict})]).code == code


def test_every_report_says_what_is_simulated(project):
    results = make_results(project)
    results["cells"][0]["axes"] = results["cells"][0]["axes"] | {"cuda": "simulated"}
    outcome = call_on(project, "report", [results])
    call_on(project, "signoff", [results])
    files = ("junit.xml", "summary.md", "index.html", "signoff.html", "signoff.md", "signoff.json")
    for report in (outcome.stdout, *(read(outcome, file) for file in files)):
        assert "CUDA is simulated" in report


DAMAGE = {
    "is empty": lambda good: "",
    "not valid JSON": lambda good: json.dumps(good)[:900],
    "nested too deeply": lambda good: "[" * 100_000,
    "no valid `version`": lambda good: "[]",
    "version 2 of the results format": lambda good: json.dumps({"version": 2}),
    "cells.0.verdict": lambda good: json.dumps(good).replace('"pass"', '"great"'),
    "plan has no cell": lambda good: json.dumps(good | {"plan": [], "cells": []}),
    "not in its plan": lambda good: json.dumps(good | {"plan": good["plan"][1:]}),
    "took nan seconds": lambda good: json.dumps(good).replace("1.5", "NaN"),
    "for each night": lambda good: json.dumps(good | {"history": {"verdicts": {OLD: ["pass"]}}}),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_refused_with_the_cause(project, cause):
    (project / "bad.json").write_text(DAMAGE[cause](make_results(project)))
    for subcommand in ("report", "signoff"):
        outcome = call(project, subcommand, "bad.json")
        assert outcome.code == 2
        assert re.match(f"bad.json .*{cause}", outcome.stderr)


def test_what_cannot_be_read_exits_2(project):
    with (project / "vast.json").open("wb") as stream:
        stream.truncate(2 << 30)
    for path, cause in {"scenarios": "no results.json", "gone": "No such file", "vast.json": "limit"}.items():
        assert cause in call(project, "report", path).stderr
    (project / "binary").write_bytes(b"PK\x03\x04\xff\xfe")
    outcome = hwmatrix("report", "binary", cwd=project)
    assert (outcome.code, "binary is damaged" in outcome.stderr) == (2, True)


def test_history_is_carried_from_night_to_night(project):
    steady, lost = name("Haswell", "3.12"), name("Haswell", "3.10")
    nights = [
        {steady: "fail"},
        {steady: "fail", NEW: "fail"},
        {steady: "fail", OLD: "fail"},
        {steady: "error", OLD: "error", NEW: "fail"},
        {steady: "fail", OLD: "fail", lost: "unavailable", name("Nehalem", "3.10"): "flaky"},
    ]
    (project / "reports").mkdir()
    for night, verdicts in enumerate(nights):
        outcome = call_on(project, "report", [make_results(project, verdicts, night)], "--history", "reports")

    assert outcome.results["history"]["verdicts"][NEW] == ["pass", "fail", "pass", "fail"]
    summary = read(outcome, "summary.md")
    assert f"**Broke** (1)\n\n- `{name('Nehalem', '3.10')}`: pass → flaky" in summary
    assert f"**Mended** (1)\n\n- `{NEW}`: fail → pass" in summary
    assert f"**No longer tested** (1)\n\n- `{lost}`: pass → unavailable" in summary
    assert f"| `{NEW}` | pass fail pass fail pass |  | flips (4 times) |" in summary
    assert f"| `{OLD}` | pass pass fail error fail | 2030-01-03 02:00 UTC |  |" in summary
    assert f"| `{steady}` | fail fail fail error fail | 2030-01-01 02:00 UTC or earlier |  |" in summary


def test_the_shards_of_an_earlier_run_are_one_night_and_old_nights_drop_out(project):
    shards = [Results(**make_results(project, shard=shard)) for shard in ("1/2", "2/2")]
    runs = [run for night in range(41) for run in shards]
    moved = [
        run.model_copy(update={"started": run.started.replace(year=1900 + n // 2)})
        for n, run in enumerate(runs)
    ]
    history = remember(Results(**make_results(project)), moved)
    assert [night.started.year for night in history.nights] == list(range(1941 - MAX_NIGHTS, 1941))
    assert list(history.verdicts.values()) == [["pass"] * MAX_NIGHTS] * 6


def test_hostile_text_stays_text(project, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project / "step.md"))
    earlier = save(project / "earlier.json", make_results(project))
    report = call_on(project, "report", [hostile_results(project)], "--history", earlier)
    signoff = call_on(project, "signoff", [hostile_results(project)], "--baseline", earlier)
    assert (report.code, signoff.code) == (3, 1)

    for log in (report.stdout, signoff.stdout):
        commands = [line for line in log.splitlines() if line.lstrip().startswith("::")]
        assert commands
        assert all(re.match(r"::(error|warning) title=hwmatrix [\w -]+::", line) for line in commands)
        assert not re.search(r"[\0\x1b\r]|##\[", log)
        assert "[red]x[/red]" in log
    assert "%250A" in report.stdout

    failure = ElementTree.parse(report.reports / "junit.xml").find(".//failure")
    assert "</script><img src=x onerror=window.owned=1> ]]> \\x00 \\x1b[31m \\udcff a|b" in failure.text

    assert (project / "step.md").read_text() == read(report, "summary.md") + "\n" + read(
        signoff, "signoff.md"
    ) + "\n"
    for file in ("summary.md", "signoff.md", "support.md"):
        source = read(report, file)
        html = MarkdownIt("commonmark").enable("table").render(source)
        assert not re.search(r"(?m)^\s*::|##\[|[\0\x1b]", source)
        assert not re.search("<(script|img|a)[ >]", html)
        assert html.count("<details>") == html.count("</details>")
        assert re.search(r"<td>&lt;script&gt;[^<]* a\|b \[red\]x\[/red\] [^<]*</td>", html)


def test_junit_and_the_summary_keep_to_their_limits(project, monkeypatch):
    results = make_results(project)
    noisy = {"verdict": "fail", "output": "&" * 3000}
    cells = [
        results["cells"][0]
        | noisy
        | {"id": f"c{n}", "scenario": f"s{n % 60}", "reason": f"{n} " + "é&" * 300}
        for n in range(120)
    ]
    monkeypatch.setattr(junit, "MAX_BYTES", 200_000)
    outcome = call_on(project, "report", [with_cells(results, cells)])
    assert len(read(outcome, "junit.xml").encode()) <= 200_000
    assert len(ElementTree.parse(outcome.reports / "junit.xml").findall(".//failure")) == 120
    assert len(read(outcome, "summary.md").encode()) <= 65_536
    assert "The rest is left out" in read(outcome, "summary.md")

    monkeypatch.setattr(junit, "MAX_BYTES", 20_000)
    folded = junit.junit_xml(Overview(Results(**with_cells(results, cells))))
    names = [case.get("name") for case in ElementTree.fromstring(folded).iter("testcase")]
    assert len(folded) <= 20_000
    assert f"{120 - (len(names) - 1)} more fail cells" in names


def test_there_are_at_most_ten_annotations_of_a_level(project, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    results = make_results(project)
    cells = [results["cells"][0] | {"id": f"c{n}", "verdict": "fail", "reason": str(n)} for n in range(25)]
    errors = re.findall("(?m)^::error .*", call_on(project, "report", [with_cells(results, cells)]).stdout)
    assert len(errors) == 10
    assert errors[-1].endswith("16 more.")
