import itertools
import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reporting import call, call_on, make_results, name, save, small_project
from support import write_files

from hwmatrix.commands.signoff.support import support_table
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.results import CellResult

OLD, NEW = name("Nehalem"), name("Haswell")
OTHER_SIX = {"resolved": {"six": {"version": "1.17.0", "sha256": "c" * 64, "layer": "py"}}}


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path)


def decision(outcome):
    signoff = json.loads((outcome.reports / "signoff.json").read_bytes())
    assert (outcome.code, signoff["decision"]) == ((1, "NO-GO") if signoff["reasons"] else (0, "GO"))
    return signoff


def refusals(outcome):
    return {reason["kind"]: reason["cells"] for reason in decision(outcome)["reasons"]}


def test_go_states_what_was_tested_and_what_ships(project):
    results = make_results(project, {OLD: "known"})
    outcome = call_on(project, "signoff", [results])
    assert refusals(outcome) == {}
    assert decision(outcome)["known"][0]["cells"] == [OLD]
    facts = (results["commit"], results["matrix_hash"], "b" * 64, "10.0.13", "bubblewrap 0.8.0")
    for file in ("signoff.html", "signoff.md"):
        page = (outcome.reports / file).read_text()
        for fact in (*facts, "2030-01-01 02:00 UTC", "Nehalem and Haswell", "why it is known"):
            assert fact in page
        assert "NO-GO" not in page


def test_it_reads_the_last_run_unless_told_otherwise(project):
    assert "cannot read reports/results.json" in call(project, "signoff").stderr
    (project / "reports").mkdir()
    save(project / "reports" / "results.json", make_results(project, {OLD: "fail"}))
    assert refusals(call(project, "signoff")) == {"fail": [OLD]}


@pytest.mark.parametrize("verdict", ["fail", "fixed", "flaky", "error", "unavailable"])
def test_refuses_an_unexpected_verdict(project, verdict):
    outcome = call_on(project, "signoff", [make_results(project, {OLD: verdict})])
    assert refusals(outcome) == {verdict: [OLD]}
    assert f"{OLD}: why it is {verdict}" in outcome.stdout
    assert "not signed off" in (outcome.reports / "support.md").read_text()


def test_refuses_a_lost_shard(project):
    outcome = call_on(project, "signoff", [make_results(project, shard=shard) for shard in ("1/3", "3/3")])
    assert refusals(outcome) == {"missing": [OLD, NEW]}
    assert all(text in outcome.stdout for text in ("shard 2/3", OLD, NEW))


def test_refuses_an_interrupted_run(project):
    results = make_results(project) | {"finished": False}
    assert refusals(call_on(project, "signoff", [results])) == {"unfinished": []}
    last = results["cells"].pop()["id"]
    assert refusals(call_on(project, "signoff", [results])) == {"unfinished": [], "missing": [last]}


def test_refuses_a_narrowed_run_unless_it_covers_the_profile(project):
    results = make_results(project, only=["cpu=Nehalem"])
    outcome = call_on(project, "signoff", [results])
    assert refusals(outcome) == {"missing": [name("Haswell", python) for python in ("3.10", "3.11", "3.12")]}
    assert "--only cpu=Nehalem" in outcome.stdout
    assert refusals(call_on(project, "signoff", [results], "--profile", "old")) == {}


def test_refuses_a_stored_result_unless_a_fresh_one_is_there_too(project):
    stored = make_results(project, {OLD: {"cached": True}})
    assert refusals(call_on(project, "signoff", [stored])) == {"stored": [OLD]}
    assert refusals(call_on(project, "signoff", [stored, make_results(project, cells=[OLD])])) == {}


def test_another_host_can_supply_an_unavailable_cell(project):
    parts = [make_results(project, {OLD: "unavailable"}), make_results(project, cells=[OLD])]
    assert refusals(call_on(project, "signoff", parts)) == {}


@pytest.mark.parametrize(
    ("kind", "second"),
    [
        ("conflict", lambda project: make_results(project, {OLD: "known"})),
        ("conflict", lambda project: make_results(project, {OLD: OTHER_SIX})),
        ("matrix", lambda project: make_results(project, shard="2/2") | {"matrix_hash": "0" * 64}),
        ("packages", lambda project: make_results(project, {NEW: OTHER_SIX}, shard="2/2")),
    ],
)
def test_refuses_results_that_do_not_fit_together_also_once_merged(project, kind, second):
    parts = [make_results(project, shard="1/2"), second(project)]
    assert list(refusals(call_on(project, "signoff", parts))) == [kind]
    call_on(project, "report", parts)
    assert list(refusals(call(project, "signoff", "reports"))) == [kind]


def test_refuses_results_from_before_a_scenario_changed(project):
    results = make_results(project)
    write_files(project, {"scenarios/load/data.txt": "new"})
    assert list(refusals(call_on(project, "signoff", [results]))) == ["matrix"]


def test_an_earlier_go_does_not_outlive_an_error(project):
    assert call_on(project, "signoff", [make_results(project)]).code == 0
    assert call(project, "signoff", "gone.json").code == 2
    assert [path.name for path in (project / "reports").iterdir()] == ["signoffs"]


def waive(project, results, days=0, **keys):
    expires = str(datetime.now(UTC).date() + timedelta(days))
    waiver = {
        "when": {"cpu": {"lacks": "avx"}},
        "reason": "Dropped.",
        "owner": "runtime team",
        "expires": expires,
    }
    write_files(project, {"waivers.yaml": {"waivers": [waiver | keys]}})
    return call_on(project, "signoff", [results], "--waivers", "waivers.yaml")


def test_a_waiver_holds_through_its_last_day_and_only_for_its_cells(project):
    outcome = waive(project, make_results(project, {OLD: "fail"}))
    assert refusals(outcome) == {}
    assert "apart from 1 waived cell" in outcome.stdout
    assert decision(outcome)["waivers"][0]["cells"] == [OLD]
    assert refusals(waive(project, make_results(project, {OLD: "fail", NEW: "fail"}))) == {"fail": [NEW]}


def test_a_waiver_can_name_a_cpu_by_its_file(tmp_path):
    write_files(tmp_path, {"cpuinfo.txt": parse_cpu("Nehalem").cpuinfo(1)})
    results = make_results(small_project(tmp_path, cpu=["./cpuinfo.txt", "Haswell"]))
    results["cells"][0]["verdict"] = "fail"
    assert refusals(waive(tmp_path, results, when={"cpu": "./cpuinfo.txt"})) == {}


def test_an_expired_waiver_waives_nothing(project):
    outcome = waive(project, make_results(project, {OLD: "fail"}), days=-1)
    assert refusals(outcome) == {"fail": [OLD]}
    assert "expired on" in outcome.stdout


def test_an_unused_waiver_is_pointed_out(project):
    outcome = waive(project, make_results(project, {OLD: "fail"}), verdict="unavailable")
    assert refusals(outcome) == {"fail": [OLD]}
    assert "runtime team for cpu: {lacks: avx} (if unavailable) is unused" in outcome.stdout


def test_no_waiver_covers_a_missing_cell_or_a_run_that_tested_nothing(project):
    assert list(refusals(waive(project, make_results(project, shard="1/2"), when={}))) == ["missing"]
    errors = {cell["id"]: "error" for cell in make_results(project)["plan"]}
    assert list(refusals(waive(project, make_results(project, errors), when={}))) == ["untested"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"expires": "01/02/2031"}, "YEAR-MONTH-DAY"),
        ({"expires": "2031-02-30"}, "is not a date: day"),
        ({"owner": None}, "'owner' is required"),
        ({"reason": " "}, "blank"),
        ({"when": None}, "either `when`"),
        ({"when": []}, "at least 1"),
        ({"expiry": "2031-01-01"}, "did you mean 'expires'"),
        ({"verdict": "pass"}, "unknown verdict"),
    ],
)
def test_a_bad_waiver_is_refused_with_its_line(project, keys, cause):
    outcome = waive(project, make_results(project), **keys)
    assert outcome.code == 2
    assert outcome.stderr.startswith("waivers.yaml:")
    assert cause in outcome.stderr


def test_a_baseline_shows_what_changed(tmp_path):
    before = small_project(tmp_path / "before", python=["3.10", "3.11"])
    now = small_project(tmp_path / "now", python=["3.11", "3.12"])
    baseline = save(tmp_path / "baseline.json", make_results(before, {NEW: "known"}))
    results = json.loads(json.dumps(make_results(now, {OLD: "known"}, night=9)).replace("1.16.0", "1.17.0"))
    outcome = call_on(now, "signoff", [results], "--baseline", baseline)

    found = decision(outcome)["baseline"]
    changed = {kind: [change["id"] for change in changes] for kind, changes in found["cells"].items()}
    assert (changed["broke"], changed["mended"]) == ([OLD], [NEW])
    assert changed["untested"] == [name("Nehalem", "3.10"), name("Haswell", "3.10")]
    assert found["dependencies"] == [
        {"name": "six", "layer": "py", "before": [f"1.16.0 ({'b' * 12})"], "after": [f"1.17.0 ({'b' * 12})"]}
    ]


def cell(verdict, cpu="Haswell", jdk="21", cuda="none", scenario="load", feature=None, **fields):
    return CellResult(
        id=f"{scenario} {cpu} {jdk} {cuda}",
        scenario=scenario,
        axes={"framework": "lib@1", "cpu": cpu, "jdk": jdk, "cuda": cuda},
        verdict=verdict,
        proof={"cpu": {"cpuid": "sse2" if cpu == "Nehalem" else "sse2 avx"}},
        diagnosis={"kind": "illegal-instruction", "summary": "", "feature": feature},
        **fields,
    )


@pytest.mark.parametrize(
    ("cells", "summary"),
    [
        (
            [cell("known", "Nehalem", feature="avx"), cell("known", jdk="8")]
            + [cell("pass", jdk=jdk) for jdk in ("21", "11", "17")],
            "needs AVX; JDK 11, 17 and 21; runs without CUDA",
        ),
        (
            [cell("error" if jdk == "17" else "pass", jdk=jdk) for jdk in ("8", "11", "17", "21")],
            "JDK 8, 11 and 21; runs without CUDA",
        ),
        ([cell("known", "Nehalem"), cell("pass")], "not on Nehalem; JDK 21; runs without CUDA"),
        (
            [cell("known", "Nehalem", feature="avx"), cell("known", "IvyBridge"), cell("pass")],
            "needs AVX; not on IvyBridge; JDK 21; runs without CUDA",
        ),
        ([cell("known"), cell("pass", cuda="runtime@12")], "JDK 21; needs CUDA"),
        ([cell("pass"), cell("known", scenario="heap")], "JDK 21; runs without CUDA; fails heap"),
        ([cell("known", "Nehalem", feature="avx")], "not shown to work; fails load"),
        ([cell("pass", cuda="simulated")], "not shown to work"),
        ([cell("pass", cached=True), cell("unavailable", cuda="gpu")], "not tested"),
    ],
)
def test_the_support_table_claims_only_what_cells_show(cells, summary):
    assert [row.summary for row in support_table(cells)] == [summary]


@settings(max_examples=50)
@given(
    st.dictionaries(
        st.tuples(
            st.sampled_from(["Nehalem", "Haswell"]), st.sampled_from(["8", "21"]), st.sampled_from("ab")
        ),
        st.sampled_from(["pass", "known", "fail", "error"]),
        min_size=1,
    )
)
def test_the_support_table_hides_no_failure_and_invents_no_pass(verdicts):
    cells = [cell(verdict, cpu, jdk, scenario=scenario) for (cpu, jdk, scenario), verdict in verdicts.items()]
    (row,) = support_table(cells)
    for axis, values in row.passed.items():
        assert set(values) <= {each.axes[axis] for each in cells if each.verdict == "pass"}
    for group in row.combinations:
        for values in itertools.product(*group.values()):
            there = [
                each for each in cells if dict(zip(group, values, strict=True)).items() <= each.axes.items()
            ]
            assert "pass" in {each.verdict for each in there}
            named = row.summary.partition("fails ")[2].split()
            assert all(each.verdict == "pass" or each.scenario in named for each in there)
    for each in cells:
        if each.verdict in ("known", "fail"):
            by_value = any(value in row.failed.get(axis, ()) for axis, value in each.axes.items())
            assert by_value or any(text.startswith(each.scenario) for text in row.other_failures)
