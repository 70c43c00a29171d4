"""The runner `junit-xml`: any command's result files are read, and bad ones never pass."""

from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st
from node_support import make_addon, make_tarball
from support import hwmatrix, make_wheel, run, write_files, write_project

from hwmatrix.runtimes.junit_xml.reading import read_result_file

GOOD = '<testsuite name="s"><testcase name="a"/></testsuite>'
BAD = '<testsuite name="s"><testcase name="a"/><testcase name="b"><error>no</error></testcase></testsuite>'
NOTHING = {"py": {"files": []}}


def writing(script, results="out/*.xml", files=None, **keys):
    suite = {"runner": "junit-xml", "command": ["sh", "run.sh"], "results": results}
    given = {"run.sh": f"mkdir -p out\n{script}\n", "good": GOOD, "bad": BAD, **(files or {})}
    return {"suite": suite, "files": given, **keys}


def outcomes(cell):
    return {test["name"]: test["outcome"] for test in cell["tests"]}


def read(tmp_path, content):
    return read_result_file(write_files(tmp_path, {"r.xml": content}) / "r.xml")


@pytest.mark.engine
def test_only_whole_and_fresh_files_with_a_pass_and_no_failure_are_green(tmp_path, engine):
    known_b = [{"tests": "s::b", "output": "no"}]
    failing = {
        "failed-on-exit-0": (writing("cp bad out/r.xml"), "1 test failed: s::b"),
        "exit-3": (writing("cp good out/r.xml; exit 3"), "exited with 3"),
        "missing": (writing(":"), "wrote no file that matches out/*.xml"),
        "one-missing": (writing("cp good out/a.xml", ["out/a.xml", "out/b.xml"]), "matches out/b.xml"),
        "cut": (writing("cp good out/a.xml; head -c 30 good >out/b.xml"), "out/b.xml is cut short"),
        "empty": (writing(": >out/a.xml"), "out/a.xml is cut short"),
        "other-xml": (writing("echo '<project/>' >out/a.xml"), "is not JUnit XML"),
        "stale": (writing(":", files={"out/a.xml": GOOD}), "out/a.xml is left from an earlier run"),
        "touched": (writing("touch out/a.xml", files={"out/a.xml": GOOD}), "left from an earlier run"),
        "stale-beside": (writing("cp good out/b.xml", files={"out/a.xml": GOOD}), "left from an earlier run"),
        "link": (writing("ln -s ../good out/a.xml"), "wrote no file"),
        "no-test": (writing("echo '<testsuites/>' >out/a.xml"), "no test passed"),
        "child-crashed": (writing("cp good out/a.xml; sh -c 'kill -SEGV $$'; :"), "SIGSEGV"),
        "hung": (writing("cp good out/a.xml; sleep 60", timeout=1), "time-out"),
        "known-and-cut": (
            writing("cp bad out/a.xml; echo no; : >out/b.xml; exit 1", known=known_b),
            "out/b.xml is cut short",
        ),
        "known-and-stopped": (
            writing("cp bad out/a.xml; echo no: 3/5 tests were not run due to it; exit 1", known=known_b),
            "3 tests never ran",
        ),
    }
    others = {
        "fresh": writing("cp good out/a.xml; cp good out/b.xml"),
        "written-over": writing("cp good out/a.xml", files={"out/a.xml": GOOD}),
        "anywhere": writing("mkdir -p /tmp/x/y; cp good /tmp/x/y/r.xml", "/tmp/**/*.xml"),
        "known": writing("cp bad out/a.xml; echo no; exit 1", known=known_b),
    }
    scenarios = {name: scenario for name, (scenario, _) in failing.items()} | others
    done = run(write_project(tmp_path, scenarios, NOTHING), engine)
    for name, (_, reason) in failing.items():
        assert (done.cell(name)["verdict"], name) == ("fail", name)
        assert reason in done.cell(name)["reason"]
    assert [done.cell(name)["verdict"] for name in others] == ["pass", "pass", "pass", "known"]
    assert outcomes(done.cell("fresh")) == {"s::a": "passed", "s::a (2)": "passed"}


@pytest.mark.engine
def test_a_test_of_ctest_that_needs_avx_is_crashed_and_the_rest_run(tmp_path, avx_program):
    tests = """
        add_test(before true)
        add_test(wide ./needs-avx)
        add_test(wrong sh -c "kill -SEGV $$")
        add_test(after true)
    """
    suite = {"runner": "junit-xml", "command": ["ctest", "--output-junit", "r.xml"], "results": "r.xml"}
    known = [{"when": {"cpu": "Nehalem"}, "feature": "avx"}, {"tests": "wrong", "signal": "SIGSEGV"}]
    files = {"CTestTestfile.cmake": tests, "needs-avx": avx_program}
    scenarios = {
        "s": {"suite": suite, "files": files},
        "known": {"suite": suite, "files": files, "known": known},
    }
    done = run(write_project(tmp_path, scenarios, {"py": {"conda": ["cmake"]}}, cpu="Nehalem"), "sandbox")
    cell = done.cell("s")
    assert outcomes(cell) == {"before": "passed", "wide": "crashed", "wrong": "crashed", "after": "passed"}
    assert (cell["tests"][1]["diagnosis"]["feature"], cell["tests"][2]["signal"]) == ("avx", "SIGSEGV")
    assert (cell["verdict"], done.cell("known")["verdict"]) == ("fail", "known")


@pytest.mark.engine
def test_a_build_of_ctest_from_the_host_finds_its_programs_and_data(tmp_path):
    host = tmp_path / "my project"
    tests = f"""
        # Source directory: {host}
        # Build directory: {host}/build
        add_test(reads "{host}/build/reads" "{host}/data")
    """
    files = {"build/CTestTestfile.cmake": tests, "build/reads": '#!/bin/sh\ncat "$1"\n', "data": ""}
    write_files(host, files)
    (host / "build/reads").chmod(0o755)
    command = ["ctest", "--test-dir", "build", "--output-junit", "r.xml"]
    suite = {"project": "../..", "files": "../../build", "command": command, "results": "build/r.xml"}
    write_project(host, {"s": {"suite": {"runner": "junit-xml", **suite}}}, {"py": {"conda": ["cmake"]}})
    assert outcomes(run(host, "sandbox").cell("s")) == {"reads": "passed"}


@pytest.mark.engine
def test_the_command_gets_the_shipped_code_and_not_the_checkouts(tmp_path, avx_program):
    shipped, stale = (make_addon(tmp_path, answer=answer) for answer in (42, 7))
    folder = write_files(tmp_path / "p", {"good": GOOD, "mine/__init__.py": "ANSWER = 7", "it.node": stale})
    write_files(
        folder, {"package.json": '{"name": "addon"}', "debug/tool": avx_program, "ships/tool": shipped}
    )
    make_tarball(folder / "dist", "addon", {"it.node": shipped})
    make_wheel(folder / "dist", "mine", {"mine/__init__.py": "ANSWER = 42"})
    recipes = {"py": {"pip": ["dist/*.whl"]}, "js": {"npm": ["dist/*.tgz"]}, "c": {"files": ["ships/tool"]}}
    checks = {
        "py": "python -c 'import mine; assert mine.ANSWER == 42'",
        "js": """node -e 'assert.equal(require("./it.node").plain(), 42)'""",
        "c": "debug/tool",
    }
    suite = {"runner": "junit-xml", "project": "../..", "files": "../../it.node", "results": "r.xml"}
    scenarios = {
        name: {"frameworks": name, "suite": {**suite, "command": ["sh", "-c", f"{check} && cp good r.xml"]}}
        for name, check in checks.items()
    }
    done = run(write_project(folder, scenarios, recipes, framework=list(recipes)), "sandbox")
    assert [done.cell(name)["verdict"] for name in checks] == ["pass", "pass", "error"], done
    assert "loaded debug/tool from the suite's files, and never the other build" in done.cell("c")["reason"]


@pytest.mark.slow
def test_the_real_dialects_of_ctest_googletest_and_rspec(tmp_path):
    source = """
        #include <gtest/gtest.h>
        TEST(A, ok) {}
        TEST(A, bad) { EXPECT_EQ(1, 2); }
        TEST(A, skip) { GTEST_SKIP(); }
        TEST(A, DISABLED_off) {}
    """
    ctest = """
        add_test(ok true)
        add_test(bad false)
        add_test(missing /nowhere)
        add_test(off true)
        set_tests_properties(off PROPERTIES DISABLED 1)
    """
    spec = """
        describe "A" do
          it("ok") { }
          it("bad") { expect(1).to eq 2 }
          it("skip") { skip }
        end
    """
    gtest = "g++ t.cc -lgtest -lgtest_main && ./a.out --gtest_output=xml:out/r.xml"
    scenarios = {
        "gtest": writing(gtest, files={"t.cc": source}),
        "ctest": writing("ctest --output-junit out/r.xml", files={"CTestTestfile.cmake": ctest}),
        "rspec": writing("rspec -f RspecJunitFormatter -o out/r.xml a_spec.rb", files={"a_spec.rb": spec}),
    }
    tools = {"py": {"apt": ["cmake", "g++", "libgtest-dev", "ruby-rspec", "ruby-rspec-junit-formatter"]}}
    done = run(write_project(tmp_path, scenarios, tools), "sandbox")
    assert {name: list(outcomes(done.cell(name)).values()) for name in scenarios} == {
        "gtest": ["passed", "failed", "skipped", "skipped"],
        "ctest": ["passed", "failed", "failed", "skipped"],
        "rspec": ["passed", "failed", "skipped"],
    }


@pytest.mark.slow
def test_result_files_come_back_from_a_real_kernel(tmp_path):
    scenarios = {
        "fresh": writing("mkdir out/x; cp good out/x/r.xml; cp good out/r.xml", "out/**/r.xml"),
        "stale": writing(":", files={"out/a.xml": GOOD}),
    }
    done = run(write_project(tmp_path, scenarios, NOTHING, cpu="cortex-a76", quirk="16k-pages"), "sandbox")
    assert (done.cell("fresh")["verdict"], len(done.cell("fresh")["tests"])) == ("pass", 2)
    assert "left from an earlier run" in done.cell("stale")["reason"]


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ('<testcase name="t"><error type="E"/></testcase>', "failed"),
        ('<testcase name="t" status="fail"/>', "failed"),
        ('<testcase name="t"><skipped/><failure/></testcase>', "failed"),
        (
            '<testcase name="t" status="notrun"><skipped message="Required Files Missing"/></testcase>',
            "failed",
        ),
        ('<testcase name="t" status="notrun" result="suppressed"/>', "skipped"),
        ('<testcase name="t" status="disabled"/>', "skipped"),
        ('<testcase name="t"><skipped type="todo"/><failure/></testcase>', "skipped"),
        ('<testcase name="t" time="1,234.5"><flakyFailure/></testcase>', "passed"),
        ('<testsuite><testsuite><testcase name="t" time="NaN"/></testsuite></testsuite>', "passed"),
        ('<testsuite name="t" errors="1"/>', "failed"),
        ('<testsuite name="t"><error message="cannot load"/></testsuite>', "failed"),
    ],
)
def test_each_way_of_writing_an_outcome(tmp_path, case, outcome):
    (found,) = read(tmp_path, f"<testsuites>{case}</testsuites>").cases
    assert (found.name, found.outcome) == ("t", outcome)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_a_file_is_read_in_its_own_encoding(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\r\n{GOOD}'
    assert read(tmp_path, text.replace('"a"', '"é"').encode(encoding)).cases[0].name == "s::é"


def test_deep_nesting_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"nested too deeply|not XML"):
        read(tmp_path, "<testsuite>" * 5000 + "</testsuite>" * 5000)


NAMES = st.text(st.characters(min_codepoint=32, max_codepoint=0xD7FF), min_size=1)
ELEMENTS = {"passed": "", "failed": "<failure/>", "skipped": "<skipped/>"}


@given(st.lists(st.tuples(NAMES, st.sampled_from(list(ELEMENTS)))), st.integers(1, 10_000))
def test_a_whole_file_gives_each_case_and_a_cut_one_gives_none(tmp_path_factory, cases, cut):
    folder = tmp_path_factory.getbasetemp()
    body = "".join(f"<testcase name={quoteattr(name)}>{ELEMENTS[how]}</testcase>" for name, how in cases)
    whole = f"<testsuite>{body}</testsuite>".encode()
    assert [case[:2] for case in read(folder, whole).cases] == cases
    with pytest.raises(ValueError, match="cut short"):
        read(folder, whole[:-cut])


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ({"runner": "junit-xml", "command": ["x"]}, "the key 'results' is required"),
        ({"runner": "junit-xml", "command": "sh x.sh", "results": "r"}, "as a list of words"),
        ({"runner": "go", "results": "r"}, "go does not take `results`; it is for junit-xml"),
    ],
)
def test_a_mistake_in_the_suite_is_named(tmp_path, suite, message):
    done = hwmatrix("plan", cwd=write_project(tmp_path, {"s": {"suite": suite}}, NOTHING))
    assert (done.code, message in done.stderr) == (2, True), done
