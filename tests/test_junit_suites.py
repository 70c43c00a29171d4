"""A JUnit suite is judged from its tests, through the command line."""

import subprocess
from collections import Counter

import pytest
from support import planned, run, shell, write_files, write_project

from hwmatrix.base.progress import Progress
from hwmatrix.config.project import load_project
from hwmatrix.layers.paths import FRAMEWORK
from hwmatrix.runner.cell_runner import open_cell_runner

pytestmark = pytest.mark.engine

FRAMEWORKS = {"junit": {"maven": "org.junit.platform:junit-platform-console-standalone:1.10.2"}}
IMPORT = "import org.junit.jupiter.api.*;"
OK = "@Test void ok() {}"
OLD = '@Test void old() { Assertions.fail("the \\"old\\"\\tbug"); }'
NEW = '@Test void recent() { Assertions.fail("a new bug"); }'
NO_LIBRARY = '@BeforeAll static void load() { System.loadLibrary("absent"); }'
HALTS_WITH_0 = """@BeforeAll static void hook() {
    Runtime.getRuntime().addShutdownHook(new Thread(() -> Runtime.getRuntime().halt(0)));
}"""
BY_OUTPUT = {"exit_code": 1, "output": '"old"\\sbug'}
HALT = "Runtime.getRuntime().halt(3);"
VINTAGE = {"a": "", "b": HALT, "c": ""}
ABORT = """static void crash() throws Exception {
    java.lang.reflect.Field field = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
    field.setAccessible(true);
    ((sun.misc.Unsafe) field.get(null)).putAddress(0, 0);
}"""
INVOCATIONS = f"""@RepeatedTest(5) void many(RepetitionInfo info) {{
    if (info.getCurrentRepetition() % 2 == 0) {HALT}
}}
@TestFactory DynamicNode[] made() {{
    DynamicTest ok = DynamicTest.dynamicTest("ok", () -> {{}});
    DynamicTest halts = DynamicTest.dynamicTest("halts", () -> {{ {HALT} }});
    DynamicNode group = DynamicContainer.dynamicContainer("c", java.util.Arrays.asList(halts, ok));
    return new DynamicNode[] {{group, ok}};
}}"""
TWO = "@Test void one() {} @Test void two() {}"
CHILD = """@Test void %s() throws Exception {
    new ProcessBuilder("sh", "-c", "kill -SEGV $$").start().waitFor();
}"""
OLD_CHILD = {"known": {"signal": "SIGSEGV", "tests": "*::old"}}
CHILD_AND_FAILS = (CHILD % "old").replace("waitFor();", "waitFor(); Assertions.fail();")
GONE = "static class Gone {}"
"""Its class file is left out of the suite."""
ORPHAN = f"{OK} {GONE} static class Orphan extends Gone {{ {NEW} }}"

# Each case has a verdict, the counts of its tests, the body of its class, and more keys of its scenario.
CASES = {
    "Passes": ("pass", {"passed": 1, "skipped": 2}, f"{OK} @Disabled @Nested class In {{ {TWO} }}", {}),
    "Disabled": ("fail", {"skipped": 1}, f"@Disabled {OK}", {}),
    "Aborted": ("fail", {"skipped": 1}, "@Test void a() { Assumptions.assumeTrue(false); }", {}),
    "ClassAborted": (
        "fail",
        {"skipped": 2},
        f"@BeforeAll static void a() {{ Assumptions.assumeTrue(false); }} {TWO}",
        {},
    ),
    "Exits": ("fail", {"crashed": 1}, "@Test void a() { System.exit(0); }", {}),
    "GoesOn": (
        "known",
        {"passed": 2, "crashed": 2},
        ABORT
        + TWO
        + "@Test void a() throws Exception { crash(); } @Test void z() throws Exception { crash(); }",
        {"known": {"signal": "SIGSEGV"}},
    ),
    "GoesOnWithinATest": ("fail", {"passed": 6, "crashed": 3}, INVOCATIONS + OK, {}),
    "GoesOnInJUnit4": (
        "fail",
        {"passed": 2, "crashed": 1},
        "public static class Old {"
        + "".join(f"@org.junit.Test public void {name}() {{ {code} }}" for name, code in VINTAGE.items())
        + "}",
        {},
    ),
    "GoesOnWithParameters": (
        "fail",
        {"passed": 1, "crashed": 2},
        "@org.junit.jupiter.params.ParameterizedTest"
        " @org.junit.jupiter.params.provider.ValueSource(ints = {1, 2, 3})"
        f" void a(int n) {{ if (n != 2) {HALT} }}",
        {},
    ),
    "ClassCrashes": (
        "fail",
        {"passed": 1, "crashed": 1, "skipped": 2},
        f"{OK} @Nested class In {{ In() {{ {HALT} }} {TWO} }}",
        {},
    ),
    "HaltHidesAFailure": ("fail", {"passed": 1, "failed": 1}, HALTS_WITH_0 + OK + OLD, {}),
    "HaltHidesAClass": (
        "fail",
        {"passed": 1, "failed": 1},
        f"{HALTS_WITH_0} {OK} @AfterAll static void a() {{ throw new Error(); }}",
        {},
    ),
    "ByName": ("known", {"passed": 1, "failed": 1}, OK + OLD, {"known": {"tests": "*::old"}}),
    "ByNameAndNew": ("fail", {"passed": 1, "failed": 2}, OK + OLD + NEW, {"known": {"tests": "*::old()"}}),
    "ByOutput": ("known", {"passed": 1, "failed": 1}, OK + OLD, {"known": BY_OUTPUT}),
    "ByOutputAndNew": ("fail", {"passed": 1, "failed": 2}, OK + OLD + NEW, {"known": BY_OUTPUT}),
    "ByExitCode": ("fail", {"passed": 1, "failed": 1}, OK + NEW, {"known": {"exit_code": 1}}),
    "OwnChild": ("known", {"passed": 1, "failed": 1}, OK + CHILD_AND_FAILS, OLD_CHILD),
    "OthersChild": ("fail", {"passed": 1, "failed": 1}, CHILD % "recent" + CHILD_AND_FAILS, OLD_CHILD),
    "LacksItsParent": ("fail", {"passed": 1, "failed": 1}, ORPHAN, {}),
    "LacksAKnownParent": ("known", {"passed": 1, "failed": 1}, ORPHAN, {"known": {"tests": "*$Orphan"}}),
    "LacksAType": (
        "fail",
        {"passed": 1, "failed": 1},
        f"{OK} {GONE} static class Uses {{ void take(Gone gone) {{}} {NEW} }}",
        {},
    ),
    "HelperLacksAType": (
        "pass",
        {"passed": 1},
        f"{OK} {GONE} static class Uses {{ void take(Gone g) {{}} }}",
        {},
    ),
    "GoesOnAfterATimeOut": (
        "fail",
        {"crashed": 1, "failed": 1, "passed": 1},
        "@Test void a() throws Exception { Thread.sleep(600000); }" + OK + OLD,
        {"known": {"kind": "timeout", "tests": "*::a"}, "timeout": 15},
    ),
    "CannotLoad": (
        "known",
        {"failed": 1, "skipped": 1},
        NO_LIBRARY + OK,
        {"known": {"kind": "missing-library"}},
    ),
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("junit")
    axes = {"framework": "junit", "jdk": 8}
    write_project(folder / "tools", {"s": shell("true", frameworks="junit")}, FRAMEWORKS, **axes)
    with open_cell_runner(load_project(folder / "tools" / "matrix.yaml"), "sandbox", Progress()) as runner:
        stack = runner.prepare(planned(folder / "tools")[0])
    (jar,) = stack.mounted[FRAMEWORK].files.rglob("*standalone*.jar")
    sources = {
        f"{name}/Tests.java": f"package {name}; {IMPORT} public class Tests {{ {body} }}"
        for name, (_, _, body, _) in CASES.items()
    }
    write_files(folder, sources)
    javac = [stack.root.runtime.files / "bin" / "javac", "-cp", jar]
    subprocess.run([*javac, *sources], cwd=folder, check=True, timeout=300)
    for path in folder.glob("*/*$Gone.class"):
        path.unlink()

    scenarios = {
        name: {
            "frameworks": "junit",
            "suite": {"runner": "junit", "paths": "classes"},
            "files": {f"classes/{name}/{path.name}": path for path in (folder / name).glob("*.class")},
            **keys,
        }
        for name, (*_, keys) in CASES.items()
    }
    return run(write_project(folder / "project", scenarios, FRAMEWORKS, **axes), "sandbox")


@pytest.mark.parametrize("name", CASES)
def test_verdict_and_counts(outcome, name):
    cell = outcome.cell(name)
    counts = Counter(test["outcome"] for test in cell["tests"])
    assert (cell["verdict"], counts) == CASES[name][:2], cell["reason"]
