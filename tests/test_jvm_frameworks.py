"""TestNG, ScalaTest, Spock and Kotest run under `runner: junit`, from a build and from a plain recipe."""

import os
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
import yaml
from java_projects import initialise
from jvm_frameworks import CRASHES, PACKAGES, PASSED_AND_SKIPPED, files_of, gradle_build, reactor
from support import run, write_files, write_project

from hwmatrix.base.progress import Progress
from hwmatrix.runner.cell_runner import open_store
from hwmatrix.runtimes.jvm.builds.gradle_tool import GradleTool

pytestmark = pytest.mark.engine

OTHER_VERSIONS = {
    "testng": ["org.testng:testng:6.9.10"],
    "scalatest": ["org.scalatest:scalatest_2.12:3.1.2", "org.scala-lang:scala-library:2.12.20"],
    "spock": ["org.spockframework:spock-core:2.4-groovy-4.0", "org.apache.groovy:groovy:4.0.29"],
    "kotest": ["io.kotest:kotest-runner-junit5-jvm:6.2.4", "org.jetbrains.kotlin:kotlin-stdlib:2.2.21"],
}


def counts(cell):
    return Counter(test["outcome"] for test in cell["tests"])


def on_cpus(folder, files, *cpus):
    initialise(folder, files, 17)
    matrix = yaml.safe_load((folder / "matrix.yaml").read_text())
    matrix["matrix"]["cpu"] = list(cpus)
    return run(write_files(folder, {"matrix.yaml": matrix}), "sandbox")


def assert_goes_on_after_each_crash(cell, name):
    crashed = [test for test in cell["tests"] if test["outcome"] == "crashed"]
    assert [test["name"].removeprefix("t.") for test in crashed] == CRASHES[name], cell["reason"]
    assert all("`vxorps ymm0, ymm0, ymm0` needs avx" in test["message"] for test in crashed)
    passed, skipped = PASSED_AND_SKIPPED[name]
    assert counts(cell) == {"passed": passed, "skipped": skipped, "crashed": len(crashed)}
    assert cell["verdict"] == "fail"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The reactor's folder, and its outcome on Nehalem."""
    folder = tmp_path_factory.mktemp("frameworks")
    return folder, on_cpus(folder, files_of(PACKAGES, folder) | reactor(PACKAGES), "Nehalem")


@pytest.mark.parametrize("name", PACKAGES)
def test_avx_crashes_its_own_test_and_the_rest_run(built, name):
    assert_goes_on_after_each_crash(built[1].cell(f"tests-{name}"), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", PACKAGES)
def test_a_plain_recipe_gets_the_engine_and_no_test_is_lost_behind_a_known_crash(built, name, tmp_path):
    classes = built[0] / name / "target" / "test-classes"
    files = {f"classes/{path.relative_to(classes)}": path for path in classes.rglob("*.class")}
    suite = {"runner": "junit", "paths": "classes", "args": ["-Dsimd=libsimd.so"]}
    suite |= {} if name == "kotest" else {"exclude_tags": "slow"}
    scenario = {"frameworks": "mine", "suite": suite, "known": {"signal": "SIGILL"}}
    scenario["files"] = files | {"libsimd.so": built[0] / "libsimd.so"}
    recipe = {"maven": PACKAGES[name], "jars": str(built[0] / name / "target" / f"{name}-1.0.jar")}
    write_project(tmp_path, {"s": scenario}, {"mine": recipe}, framework="mine", jdk=17, cpu="Nehalem")
    cell = run(tmp_path, "sandbox").cell("s")
    assert cell["verdict"] == "known", cell["reason"]
    assert_goes_on_after_each_crash(cell | {"verdict": "fail"}, name)


@pytest.mark.slow
def test_other_versions_fare_the_same(tmp_path):
    outcome = on_cpus(tmp_path, files_of(PACKAGES, tmp_path) | reactor(OTHER_VERSIONS), "Nehalem")
    for name in PACKAGES:
        assert_goes_on_after_each_crash(outcome.cell(f"tests-{name}"), name)
    assert outcome.cell("tests-testng")["resolved"]["org.testng:testng"]["version"] == "7.5.1"


@pytest.mark.slow
def test_gradle_builds_run_the_tests_that_gradle_does(tmp_path):
    names = list(PACKAGES)
    outcome = on_cpus(tmp_path, files_of(names, tmp_path) | gradle_build(), "Nehalem", "host")
    with open_store(Progress()) as layers:
        gradle, env = GradleTool(layers, tmp_path).launcher
    subprocess.run(
        [*gradle, "--no-daemon", "test"], cwd=tmp_path, env=os.environ | env, check=True, timeout=900
    )
    for name in names:
        assert_goes_on_after_each_crash(outcome.cell(f"tests-{name}", cpu="Nehalem"), name)
        reports = map(ElementTree.parse, tmp_path.glob(f"{name}/build/test-results/test/*.xml"))
        cases = [case for report in reports for case in report.iter("testcase")]
        on_host = outcome.cell(f"tests-{name}", cpu="host")
        assert on_host["verdict"] == "pass", on_host["reason"]
        empty_contexts = 1 if name == "kotest" else 0  # Gradle takes a context without tests for a test.
        assert (
            counts(on_host)["passed"] == sum(case.find("skipped") is None for case in cases) - empty_contexts
        )


BROKEN_SUITES = """
    import org.scalatest._
    import funsuite.AnyFunSuite
    class Sound extends AnyFunSuite { test("a") {} }
    class TearDown extends Sound with BeforeAndAfterAll { override def afterAll() = sys.error("no") }
    class Constructor extends Sound { sys.error("no") }
    class Dies extends Sound { Runtime.getRuntime.halt(3) }
    class Nests extends Suites(new TearDown)
    class Pends extends AnyFunSuite { test("a") { pending } }
    class Wrapper(wrapped: Class[_]) extends Sound
    @WrapWith(classOf[Wrapper]) class Wrapped
"""


@pytest.mark.slow
def test_a_broken_suite_of_scalatest_fails_and_the_others_run(tmp_path):
    files = files_of(["scalatest"], tmp_path) | reactor({"scalatest": PACKAGES["scalatest"]})
    initialise(tmp_path, files | {"scalatest/src/test/scala/t/Specs.scala": BROKEN_SUITES}, 17)
    scenario = yaml.safe_load((tmp_path / "scenarios/tests/scenario.yaml").read_text())
    scenario["suite"]["classes"] = "Pends"
    outcome = run(write_files(tmp_path, {"scenarios/pends/scenario.yaml": scenario}), "sandbox")
    assert {test["name"]: test["outcome"] for test in outcome.cell("tests")["tests"]} == {
        **dict.fromkeys(["Constructor", "TearDown", "Nests::TearDown", "Wrapped"], "failed"),
        **dict.fromkeys(["Sound::a", "TearDown::a", "Nests::TearDown::a"], "passed"),
        "Dies": "crashed",
        "Pends::a": "skipped",
    }
    assert "no test passed" in outcome.cell("pends")["reason"].lower()


NESTED_SUITES = """
    import org.scalatest._
    import funsuite.AnyFunSuite
    @DoNotDiscover class Inner extends AnyFunSuite { test("a") {}; test("slow", Tag("slow")) { fail() } }
    @DoNotDiscover class Crashes extends Inner { test("b") { a.Simd.avx() }; test("c") {}; ignore("d") {} }
    @DoNotDiscover class SetUp extends Inner with BeforeAndAfterAll {
      override def beforeAll() = a.Simd.avx()
    }
    class Filtered extends Inner { override def nestedSuites = Vector(new Inner) }
    class Restarted extends Crashes { override def nestedSuites = Vector(new Inner) }
    class Nest extends Suites(new Suites(new Crashes), new SetUp, new Suites(new Inner))
    class Twins extends Suites(new Crashes, new Crashes)
"""
SCALA_3 = ["org.scalatest:scalatest_3:3.2.19", "org.scala-lang:scala3-library_3:3.3.6"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "packages", [PACKAGES["scalatest"], OTHER_VERSIONS["scalatest"], SCALA_3], ids=["2.13", "2.12", "3"]
)
def test_no_nested_suite_is_lost_to_a_filter_or_a_known_crash(packages, tmp_path):
    files = files_of(["scalatest"], tmp_path) | reactor({"scalatest": packages})
    initialise(tmp_path, files | {"scalatest/src/test/scala/t/Nests.scala": NESTED_SUITES}, 17)
    matrix = yaml.safe_load((tmp_path / "matrix.yaml").read_text())
    matrix["matrix"]["cpu"] = ["Nehalem"]
    written = {"matrix.yaml": matrix}
    scenario = yaml.safe_load((tmp_path / "scenarios/tests/scenario.yaml").read_text())
    for name, classes in {
        "flat": "t.*",
        "nests": ["Filtered", "Restarted", "Nest"],
        "twins": "Twins",
    }.items():
        suite = scenario["suite"] | {"classes": classes}
        written[f"scenarios/{name}/scenario.yaml"] = scenario | {
            "suite": suite,
            "known": {"signal": "SIGILL"},
        }
    (tmp_path / "scenarios/tests/scenario.yaml").unlink()
    (tmp_path / "scenarios/tests").rmdir()
    outcome = run(write_files(tmp_path, written), "sandbox")
    cell = outcome.cell("nests")
    found = {test["name"].replace("org.scalatest.", ""): test["outcome"] for test in cell["tests"]}
    own = {"a": "passed", "b": "crashed", "c": "passed", "d": "skipped"}
    assert found == {
        **{f"{suite}::{n}": own[n] for suite in ("Restarted", "Nest::Suites::Crashes") for n in own},
        **{f"{suite}::Inner::a": "passed" for suite in ("Filtered", "Restarted", "Nest::Suites")},
        "Filtered::a": "passed",
        "Nest::SetUp": "crashed",
        "Nest::SetUp::a": "skipped",
    }
    assert cell["verdict"] == "known", cell["reason"]
    assert_goes_on_after_each_crash(outcome.cell("flat") | {"verdict": "fail"}, "scalatest")
    twins = outcome.cell("twins")  # ScalaTest cannot tell them apart, to leave out a test of only one.
    assert twins["verdict"] == "fail"
    assert "never ran" in twins["reason"]
    assert "a suiteId of its own" in twins["output"]
