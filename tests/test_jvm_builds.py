"""What Surefire is told decides what a cell runs, in how many JVMs, and on which JDK."""

import re
import subprocess
import zipfile
from pathlib import Path

import pytest
import yaml
from java_projects import SOURCE, initialise, outcomes, outcomes_in_reports
from jvm_frameworks import SUREFIRE, plugin, pom
from support import compile_c, hwmatrix, run, write_files, write_project

from hwmatrix.runtimes.jvm import starter

pytestmark = pytest.mark.engine

TESTNG, JUNIT = "org.testng:testng:7.9.0", "junit:junit:4.13.2"
HALT = "Runtime.getRuntime().halt(3);"
ALONE = 'if (System.setProperty("used", "yes") != null) throw new Error("the JVM was used");'
SEGFAULT = """java.lang.reflect.Field field = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
    field.setAccessible(true); ((sun.misc.Unsafe) field.get(null)).putAddress(0, 0);"""
NG = "@org.testng.annotations."
JUNIT_TEST = "@org.junit.Test public void"
SUITE_FILE = """\ufeff<?xml version="1.0"?>\r
<!DOCTYPE suite SYSTEM "https://testng.org/testng-1.0.dtd">\r
<suite name="s"><parameter name="word" value="two words"/><!-- A comment. -->\r
  <test name="t"><groups><run><exclude name="slo.*"/></run></groups>\r
    <classes><class name="Named"><methods><exclude name="not.*"/></methods></class></classes></test></suite>\r
"""
SUITE_SETTING = "<suiteXmlFiles><suiteXmlFile>suite.xml</suiteXmlFile></suiteXmlFiles>"

# Each module has its packages, its settings for Surefire, and the bodies of its test classes.
MODULES = {
    "forks": (
        [JUNIT],
        "<reuseForks>false</reuseForks>",
        {
            "ATest": f"{JUNIT_TEST} a() {{ {ALONE} }}",
            "BTest": f"{JUNIT_TEST} b() {{ {ALONE} throw new Error(); }}",
            "CTest": f"{JUNIT_TEST} c1() {{ {HALT} }} {JUNIT_TEST} c2() {{ {ALONE} }}",
            "DTest": f"{JUNIT_TEST} d() {{ {ALONE} }}",
            "ETest": f"{JUNIT_TEST} e() {{ System.exit(0); }}",
            "FTest": f"{JUNIT_TEST} f() {{ {ALONE} }}",
            "TestHelper": "",
        },
    ),
    "mixed": (
        [TESTNG, JUNIT],
        "",
        {
            "NgTest": f"{NG}Test public void ng() {{}}",
            "OldTest": f"{JUNIT_TEST} old() {{ throw new Error(); }}",
        },
    ),
    "listed": (
        [TESTNG],
        SUITE_SETTING,
        {
            "Named": f'{NG}Parameters("word") {NG}Test public void word(String word) {{'
            " assert word.length() == 9; }"
            f" {NG}Test public void notThis() {{ {HALT} }}"
            f' {NG}Test(groups = "slow") public void slow() {{ {HALT} }}',
            "UnnamedTest": f"{NG}Test public void unnamed() {{ {HALT} }}",
        },
    ),
    "around": (
        [TESTNG],
        "",
        {
            "ATest": f"static {{ {HALT} }} {NG}Test public void a() {{}}",
            "BTest": f"{NG}AfterClass void after() {{ {HALT} }} {NG}Test public void b() {{}}",
            "CTest": f'static {{ System.loadLibrary("absent"); }} {NG}Test public void c() {{}}',
            "DTest": f"{NG}BeforeClass void before() {{ throw new Error(); }} {NG}Test public void d() {{}}",
            "ETest": f"{NG}Test public void e() {{}}",
        },
    ),
    "known": (
        [JUNIT],
        "<reuseForks>false</reuseForks>",
        {"ATest": f"{JUNIT_TEST} a() throws Exception {{ {SEGFAULT} }}", "BTest": f"{JUNIT_TEST} b() {{}}"},
    ),
    "factory": (
        [TESTNG],
        "",
        {
            "ATest": f"int n; ATest(int n) {{ this.n = n; }}"
            f" {NG}Test public void a() {{ if (n == 1) {HALT} }}"
            f" {NG}Factory public static Object[] all() {{"
            f" return new Object[] {{new ATest(1), new ATest(2)}}; }}"
        },
    ),
    "skips": (
        [TESTNG],
        "",
        {"ATest": f'{NG}Test public void a() {{ throw new org.testng.SkipException(""); }}'},
    ),
    "unknown": ([], "", {"ATest": "public static void main(String[] arguments) {}"}),
}


def project(names):
    modules = "".join(f"<module>{name}</module>" for name in names)
    files = {"pom.xml": pom("parent", more=f"<packaging>pom</packaging><modules>{modules}</modules>")}
    for name in names:
        packages, settings, classes = MODULES[name]
        files[f"{name}/pom.xml"] = pom(name, packages, plugin(SUREFIRE, settings=settings))
        files[f"{name}/src/main/java/Main.java"] = "class Main {}"
        files |= {
            f"{name}/src/test/java/{c}.java": f"public class {c} {{ {body} }}" for c, body in classes.items()
        }
    return files | {"listed/suite.xml": SUITE_FILE.encode()}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    said = initialise(folder, project(MODULES), 17)
    with (folder / "scenarios" / "tests-known" / "scenario.yaml").open("a") as scenario:
        scenario.write("known: {signal: SIGSEGV, tests: ATest::a}\n")
    return said, run(folder, "sandbox")


def test_each_class_has_its_own_jvm_even_after_a_crash(built):
    cell = built[1].cell("tests-forks")
    passed = dict.fromkeys(["a", "c2", "d", "f"], "passed")
    assert outcomes(cell) == passed | {"b": "failed", "c1": "crashed", "e": "crashed"}
    assert not any("the JVM was used" in test["message"] for test in cell["tests"])
    assert "never ran" not in cell["reason"]


def test_a_known_crash_of_one_jvm_is_known(built):
    cell = built[1].cell("tests-known")
    assert (cell["verdict"], outcomes(cell)) == ("known", {"a": "crashed", "b": "passed"}), cell["reason"]


def test_the_other_instances_of_a_factory_run_after_a_crash(built):
    cell = built[1].cell("tests-factory")
    assert sorted(test["outcome"] for test in cell["tests"]) == ["crashed", "passed"], cell["reason"]


@pytest.mark.slow
def test_a_build_that_skips_surefire_is_still_loaded(tmp_path):
    files = project(["unknown"]) | {
        "unknown/pom.xml": pom("u", [JUNIT], plugin(SUREFIRE, "", "<skip>true</skip>"))
    }
    written = starter.java_starter(write_files(tmp_path, files))
    assert [each.name for each in written.scenarios] == ["loads"]
    assert any("runner: junit-xml" in each for each in written.notes)


def test_junit_tests_run_beside_those_of_testng_as_in_surefire(built):
    assert outcomes(built[1].cell("tests-mixed")) == {"ng": "passed", "old": "failed"}


def test_a_suite_file_chooses_the_tests_and_gives_their_parameters(built):
    cell = built[1].cell("tests-listed")
    assert (cell["verdict"], list(outcomes(cell).values())) == ("pass", ["passed"]), cell["reason"]


def test_trouble_around_a_class_of_testng_costs_only_that_class(built):
    assert outcomes(built[1].cell("tests-around")) == {
        **dict.fromkeys(["ATest", "after"], "crashed"),
        **dict.fromkeys(["CTest", "DTest"], "failed"),
        **dict.fromkeys(["b", "e"], "passed"),
        "d": "skipped",
    }


def test_a_suite_of_skipped_tests_is_not_green(built):
    cell = built[1].cell("tests-skips")
    assert (cell["verdict"], outcomes(cell)) == ("fail", {"a": "skipped"})


def test_a_module_with_an_unknown_runner_is_loaded_and_gets_a_hint(built):
    said, outcome = built
    assert "The tests of unknown are left out: its tests use no runner that hwmatrix knows." in said.stdout
    assert "runner: junit-xml" in said.stdout
    assert outcome.cell("loads", framework="unknown")["verdict"] == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "testng"), [("2.22.2", "7.9.0"), ("2.22.2", "7.10.2"), ("3.5.4", "7.9.0"), ("3.6.0", "7.9.0")]
)
def test_each_surefire_runs_the_frameworks_that_a_cell_does(version, testng, tmp_path):
    jupiter = "org.junit.jupiter:junit-jupiter:5.11.4"
    files = project(["mixed"]) | {
        "mixed/pom.xml": pom(
            "mixed",
            [f"org.testng:testng:{testng}", JUNIT, jupiter],
            plugin(SUREFIRE.replace("3.5.4", version)),
        ),
        "mixed/src/test/java/NewTest.java": "class NewTest { @org.junit.jupiter.api.Test void recent() {} }",
    }
    initialise(tmp_path, files, 17)
    cell = run(tmp_path, "sandbox").cell("tests")
    command = ["mvn", "-B", "-q", "-Dmaven.test.failure.ignore", "test"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=900)
    theirs = outcomes_in_reports(tmp_path.glob("*/target/surefire-reports/TEST-*.xml"))
    assert outcomes(cell) == {name.split()[0]: outcome for name, outcome in theirs.items()} != {}


@pytest.mark.parametrize(
    "build",
    [
        {
            "pom.xml": pom(
                "new",
                [JUNIT],
                plugin("org.apache.maven.plugins:maven-compiler-plugin:3.13.0", "", "<release>25</release>"),
            )
        },
        pytest.param(
            {
                "settings.gradle": "rootProject.name = 'new'",
                "build.gradle": f"apply plugin: 'java'\nrepositories.mavenCentral()\n"
                f"compileJava.options.release = 25\ndependencies {{ testImplementation '{JUNIT}' }}",
            },
            marks=pytest.mark.slow,
        ),
    ],
    ids=["maven", "gradle"],
)
def test_the_jdk_that_the_build_asks_for_is_supplied(build, tmp_path):
    sources = {
        "src/main/java/Main.java": "class Main { static { IO.println(25); } }",
        "src/test/java/MainTest.java": f"public class MainTest {{ {JUNIT_TEST} a() {{ new Main(); }} }}",
    }
    said = hwmatrix("init", "--source", SOURCE, cwd=write_files(tmp_path, build | sources))
    assert "Built the project" in said.stdout, said
    assert yaml.safe_load((tmp_path / "matrix.yaml").read_text())["matrix"]["jdk"] == ["25"]
    outcome = run(tmp_path, "sandbox", "--only", "cpu=host")
    assert [cell["verdict"] for cell in outcome.cells] == ["pass", "pass"], outcome


def enforcing(versions):
    rules = f"<rules><requireJavaVersion><version>{versions}</version></requireJavaVersion></rules>"
    return plugin("org.apache.maven.plugins:maven-enforcer-plugin:3.5.0", "enforce", rules)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plugins", "jdk"),
    [
        (plugin("org.apache.maven.plugins:maven-compiler-plugin:3.13.0", "", "<release>6</release>"), "11"),
        (enforcing("[25,)"), "25"),
        (enforcing("[1.8,1.9)"), "8"),
    ],
    ids=["release-6", "at-least-25", "only-8"],
)
def test_an_old_release_or_the_enforcer_decides_the_jdk(plugins, jdk, tmp_path):
    files = {
        "pom.xml": pom("old", [JUNIT], plugins),
        "src/main/java/Main.java": "class Main {}",
        "src/test/java/MainTest.java": f"public class MainTest {{ {JUNIT_TEST} a() {{ new Main(); }} }}",
    }
    said = hwmatrix("init", "--source", SOURCE, cwd=write_files(tmp_path, files))
    assert "Built the project" in said.stdout, said
    assert yaml.safe_load((tmp_path / "matrix.yaml").read_text())["matrix"]["jdk"] == [jdk]
    outcome = run(tmp_path, "sandbox", "--only", "cpu=host")
    assert [cell["verdict"] for cell in outcome.cells] == ["pass", "pass"], outcome


@pytest.mark.slow
def test_gradle_gives_each_jvm_its_number_of_classes(tmp_path):
    count = 'System.setProperty("n", System.getProperty("n", "") + "I"); System.out.println("class " + '
    count += 'System.getProperty("n"));'
    files = {
        "settings.gradle": "rootProject.name = 'forks'",
        "build.gradle": "apply plugin: 'java'\nrepositories.mavenCentral()\n"
        f"test.forkEvery = 2\ndependencies {{ testImplementation '{JUNIT}' }}",
        "src/main/java/Main.java": "class Main {}",
        "src/test/java/BHelper.java": "class BHelper {}",
    }
    for name in "ABCDEFG":
        body = f"{JUNIT_TEST} {name}() {{ {count} {HALT * (name == 'D')} }}"
        files[f"src/test/java/{name}Test.java"] = f"public class {name}Test {{ {body} }}"
    initialise(tmp_path, files, 17)
    cell = run(tmp_path, "sandbox").cell("tests")
    assert outcomes(cell) == dict.fromkeys("ABCEFG", "passed") | {"D": "crashed"}
    assert re.findall(r"class (I+)\n", cell["output"]) == ["I", "II"] * 3 + ["I"]
    assert "never ran" not in cell["reason"]


def test_loads_judges_the_native_code_for_this_platform(tmp_path):
    sound = compile_c("int one(void) { return 1; }", tmp_path / "libsound.so", "-shared")
    broken = compile_c(
        "extern int absent; int one(void) { return absent; }", tmp_path / "libbroken.so", "-shared"
    )
    arm = compile_c("int one;", tmp_path / "libarm.so", "-shared", target="aarch64-linux-gnu.2.17")
    needs_absent = 'static { System.loadLibrary("absent"); }'
    classes = {"Plain": "", "OsxProcess": needs_absent, "LinuxProcess": needs_absent}
    write_files(tmp_path, {f"{name}.java": f"class {name} {{ {body} }}" for name, body in classes.items()})
    subprocess.run(
        ["javac", "--release", "11", *(f"{name}.java" for name in classes)],
        cwd=tmp_path,
        check=True,
        timeout=300,
    )
    cases = {
        "sound": (["OsxProcess"], {"linux/libx.so": sound, "freebsd/libx.so": broken, "arm/libx.so": arm}),
        "class": (["LinuxProcess"], {}),
        "library": (["OsxProcess"], {"linux/libx.so": broken}),
        "foreign": ([], {"linux/libx.so": arm}),
    }
    for name, (more, libraries) in cases.items():
        with zipfile.ZipFile(tmp_path / f"{name}.jar", "w") as jar:
            for entry, path in (
                {f"{c}.class": tmp_path / f"{c}.class" for c in ["Plain", *more]} | libraries
            ).items():
                jar.write(path, entry)
    program = {"Repro.java": Path(starter.__file__).with_name("Repro.java")}
    scenario = {"frameworks": "*", "run": "Repro.java", "expect": {"output": "^loaded"}, "files": program}
    recipes = {name: {"jars": f"{name}.jar"} for name in cases}
    outcome = run(
        write_project(tmp_path, {"loads": scenario}, recipes, framework=list(cases), jdk=17), "sandbox"
    )
    cells = {name: outcome.cell("loads", framework=name) for name in cases}
    assert [cell["verdict"] for cell in cells.values()] == ["pass", "fail", "fail", "fail"], outcome
    assert "loaded 1 classes and 1 native libraries" in cells["sound"]["output"]
    assert "It happened in LinuxProcess." in cells["class"]["reason"]
    assert "cannot load linux/libx.so" in cells["library"]["output"]
    assert "no library for amd64" in cells["foreign"]["output"]
