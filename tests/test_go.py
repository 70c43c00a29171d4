"""The runner `go`: `init`, each test's own outcome, crashes, other architectures and the sign-off."""

import json
import subprocess
from collections import Counter

import pytest
from support import CHECKOUT, hwmatrix, output_of_tool, path_without, run, write_files, write_project

pytestmark = pytest.mark.engine

MODULE = {
    "go.mod": "module example.com/m\r\n\r\ngo 1.21\r\n",
    "m.go": "package m\nfunc Wide()\n",
    "m_amd64.s": "TEXT ·Wide(SB),4,$0-0\n\tVPXOR X0, X0, X0\n\tRET\n",
    "m_arm64.s": "TEXT ·Wide(SB),4,$0-0\n\tRET\n",
}
PROGRAM = {"cmd/tool/main.go": 'package main\nimport "flag"\nfunc main() { flag.Parse() }\n'}
DATA_TEST = """
    func TestData(t *testing.T) {
        _, file, _, _ := runtime.Caller(0)
        for _, folder := range []string{".", filepath.Dir(file)} {
            if _, err := os.ReadFile(folder + "/testdata/a b.txt"); err != nil { t.Fatal(err) }
        }
    }
"""
CGO = {
    "c.go": 'package m\n// enum { TWO = 2 };\nimport "C"\nfunc Two() int { return C.TWO }\n',
    "no_c.go": "//go:build !cgo\n\npackage m\nfunc Two() int { return 0 }\n",
}


def go_tests(body, *imports, package="m"):
    return f"package {package}\n" + "".join(f'import "{each}"\n' for each in ("testing", *imports)) + body


def go_suite(files, *args, **keys):
    return {"suite": {"runner": "go", "args": list(args)}, "files": MODULE | files, **keys}


def project(folder, scenarios, **axes):
    return write_project(folder, scenarios, {"py": {"files": []}}, **axes)


def outcomes(cell):
    return {test["name"].removeprefix("example.com/m::"): test["outcome"] for test in cell["tests"]}


def own_counts(folder, *packages):
    events = map(json.loads, output_of_tool(folder, "go", "test", "-json", *packages).splitlines())
    words = {"pass": "passed", "fail": "failed", "skip": "skipped"}
    return Counter(words[each["Action"]] for each in events if "Test" in each and each["Action"] in words)


def test_init_and_run_need_no_edit_in_a_workspace_and_the_program_is_signed_off(tmp_path, engine):
    folder = tmp_path / "my project"
    files = {
        "go.work": "go 1.21\nuse (\n\t.\n\t./other\n)\n",
        "m_test.go": go_tests('func TestA(t *testing.T) { t.Run("x/y", func(t *testing.T) { t.Skip() }) }'),
        "other/go.mod": "module example.com/other\ngo 1.21\n",
        "other/o_test.go": go_tests(DATA_TEST, "os", "runtime", "path/filepath", package="other"),
        "other/testdata/a b.txt": "",
        "build/b_test.go": go_tests("func TestB(t *testing.T) {}", package="build"),
    }
    write_files(folder, MODULE | PROGRAM | files)
    assert hwmatrix("init", "--source", CHECKOUT, cwd=folder).stdout.endswith("Next: hwmatrix run\n")
    done = run(folder, engine)
    assert done.code == 0, done
    cell = done.cell("tests", cpu="Nehalem")
    assert Counter(outcomes(cell).values()) == own_counts(folder, "./...", "./other/...")
    assert len(cell["tests"]) == 4
    assert hwmatrix("signoff", "--artifact", "dist/x86_64/tool", cwd=folder).code == 0
    with (folder / "dist/x86_64/tool").open("ab") as program:
        program.write(b"\0")
    assert hwmatrix("signoff", "--artifact", "dist/x86_64/tool", cwd=folder).code == 1


def test_init_leaves_out_and_names_the_tests_that_need_the_go_command(tmp_path):
    def at_the_top(*functions):
        return go_tests("".join(f"func {each}\n" for each in functions), "os/exec")

    build = 'build() { if exec.Command("go", "version").Run() != nil { panic("no go") } }'
    files = {
        "m_test.go": at_the_top(build, "TestBuilds(t *testing.T) { build() }", "TestOk(t *testing.T) {}"),
        "b/b_test.go": at_the_top(build, "TestMain(m *testing.M) { build(); m.Run() }"),
    }
    said = hwmatrix("init", "--source", CHECKOUT, cwd=write_files(tmp_path, MODULE | files)).stdout
    assert "which a cell does not have: TestBuilds, b/*_test.go." in said
    cell = run(tmp_path, "sandbox", "--only", "cpu=host").cell("tests")
    assert (cell["verdict"], outcomes(cell)) == ("pass", {"TestOk": "passed"})


@pytest.mark.parametrize("mask", ["auto", "qemu"])
def test_a_crash_is_laid_to_its_own_test_and_the_rest_still_run(tmp_path, mask):
    body = """
        func TestWide(t *testing.T) { Wide() }
        func TestTable(t *testing.T) {
            t.Run("a (1)", func(t *testing.T) { Wide() })
            t.Run("b", func(t *testing.T) {})
        }
        func TestNeighbour(t *testing.T) { t.Parallel(); time.Sleep(time.Second) }
        func TestBeside(t *testing.T) { t.Parallel(); time.Sleep(time.Second / 5); Wide() }
        func TestAfter(t *testing.T) { print("no line end") }
    """
    files = {"m_test.go": go_tests(body, "time")}
    crashed = ["TestWide", "TestTable/a_(1)", "TestBeside"]

    def knowing(names):
        known = {"feature": "avx", "tests": [f"example.com/m::{name}" for name in names]}
        return go_suite(files, "-parallel=2", known=[known])

    scenarios = {"s": go_suite(files, "-parallel=2"), "all": knowing(crashed), "some": knowing(crashed[:2])}
    done = run(project(tmp_path, scenarios, cpu="Nehalem"), "sandbox", "--mask", mask)
    passed = ["TestTable", "TestTable/b", "TestNeighbour", "TestAfter"]
    assert outcomes(done.cell("s")) == dict.fromkeys(crashed, "crashed") | dict.fromkeys(passed, "passed")
    diagnoses = [test["diagnosis"] for test in done.cell("s")["tests"] if test["outcome"] == "crashed"]
    assert {(each["kind"], each["feature"]) for each in diagnoses} == {("illegal-instruction", "avx")}
    assert "Wide" in diagnoses[0]["stack"][0]["function"]
    assert [done.cell(name)["verdict"] for name in scenarios] == ["fail", "known", "fail"]


def test_nothing_but_a_whole_run_with_a_pass_is_green(tmp_path):
    ok = "func TestOk(t *testing.T) {}\n"
    once = """
        func TestOnce(t *testing.T) {
            t.Parallel(); time.Sleep(time.Second / 5)
            if os.Mkdir("mark", 0o700) == nil { os.Exit(3) }
        }
        func TestOther(t *testing.T) { t.Parallel(); time.Sleep(time.Second) }
    """
    panics = """
        func TestP(t *testing.T) {
            t.Run("a", func(*testing.T) { panic("x") })
            t.Run("b", func(*testing.T) {})
        }
    """
    child = 'func TestC(t *testing.T) { exec.Command("sh", "-c", "sleep 0.2; kill -SEGV $$").Run() }\n'
    sleeper = go_tests("func TestS(t *testing.T) { time.Sleep(time.Second) }", "time", package="b")

    def of(body, *imports, args=(), more=None, **keys):
        return go_suite({"m_test.go": go_tests(body, *imports), **(more or {})}, *args, **keys)

    scenarios = {
        "skipped": of("func TestS(t *testing.T) { t.Skip() }"),
        "filtered": of(ok, args=["-run", "Nothing"]),
        "no-tests": go_suite({}),
        "never-runs": of(ok + "func TestMain(m *testing.M) { os.Exit(0) }", "os"),
        "hides": of(
            "func TestF(t *testing.T) { t.Fail() }\nfunc TestMain(m *testing.M) { m.Run(); os.Exit(0) }", "os"
        ),
        "tear-down": of(ok + "func TestMain(m *testing.M) { m.Run(); os.Exit(1) }", "os"),
        "exits": of("func TestE(t *testing.T) { syscall.Exit(0) }\n" + ok, "syscall"),
        "once": of(once, "os", "time", args=["-parallel=2"]),
        "panics": of(panics + ok, args=["-failfast"]),
        "child": of(child, "os/exec", more={"b/b_test.go": sleeper}),
        "v3": of(ok, env={"GOAMD64": "v3"}),
    }
    broken = {"broken": of("func TestB(t *testing.T) { nonsense }")}
    done = run(project(tmp_path, scenarios | broken, cpu="Nehalem"), "sandbox")
    assert {name: done.cell(name)["verdict"] for name in scenarios} == dict.fromkeys(scenarios, "fail")
    assert outcomes(done.cell("exits")) == {"TestE": "crashed", "TestOk": "passed"}
    assert outcomes(done.cell("once")) == {"TestOnce": "crashed", "TestOther": "crashed"}
    expected = {"TestP/a": "failed", "TestP": "failed", "TestP/b": "passed", "TestOk": "passed"}
    assert outcomes(done.cell("panics")) == expected
    assert done.cell("child")["reason"].endswith("It happened in example.com/m::TestC.")
    assert done.cell("v3")["diagnosis"]["kind"] == "cpu-check"
    assert (done.cell("broken")["verdict"], "nonsense" in done.cell("broken")["reason"]) == ("error", True)


def test_the_rest_run_after_a_known_time_out(tmp_path):
    body = """
        func TestA(t *testing.T) {}
        func TestH(t *testing.T) { time.Sleep(time.Hour) }
        func TestZ(t *testing.T) {}
    """
    scenario = go_suite(
        {"m_test.go": go_tests(body, "time")}, timeout=3, known=[{"kind": "timeout", "tests": "*::TestH"}]
    )
    cell = run(project(tmp_path, {"s": scenario}), "sandbox").cell("s")
    assert (cell["verdict"], outcomes(cell)) == (
        "known",
        {"TestA": "passed", "TestH": "crashed", "TestZ": "passed"},
    )


def test_a_change_of_a_source_or_a_flag_is_not_answered_from_the_cache_and_the_lock_pins_go(tmp_path):
    folder = project(
        tmp_path, {"s": go_suite({"m_test.go": go_tests("func TestA(t *testing.T) {}")})}, cpu="Nehalem"
    )

    def verdict(**env):
        return hwmatrix("run", "--engine", "sandbox", cwd=folder, env=env).cell("s")["verdict"]

    assert (verdict(), verdict(GOAMD64="v3")) == ("pass", "fail")
    assert hwmatrix("lock", cwd=folder).code == 0
    lock = folder / "matrix.lock"
    (pins,) = (
        each["pins"] for name, each in json.loads(lock.read_bytes())["layers"].items() if "toolchain" in name
    )
    write_files(folder, {"scenarios/s/m_test.go": go_tests("func TestA(t *testing.T) { t.Fail() }")})
    assert verdict() == "fail"
    lock.write_text(lock.read_text().replace(pins["toolchain:go"], "1.21.999"))
    assert "1.21.999, which matrix.lock holds" in run(folder, "sandbox").cell("s")["reason"]


@pytest.mark.slow
def test_cgo_and_the_release_are_built_for_arm(tmp_path):
    test = go_tests("func TestTwo(t *testing.T) { if Two() != 2 { t.Fail() } }")
    write_files(tmp_path, {"go.mod": MODULE["go.mod"], "m_test.go": test, **CGO, **PROGRAM})
    assert hwmatrix("init", "--source", CHECKOUT, cwd=tmp_path).code == 0
    matrix = tmp_path / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("- Haswell", "- cortex-a72"))
    done = run(tmp_path, "sandbox", "--only", "cpu=cortex-a72")
    assert [cell["verdict"] for cell in done.cells] == ["pass", "pass"], done
    assert not (tmp_path / "dist/x86_64").exists()


@pytest.mark.slow
def test_a_host_without_go_gets_conda_forges(tmp_path):
    test = go_tests("func TestTwo(t *testing.T) { if Two() != 2 { t.Fail() } }")
    folder = write_files(tmp_path / "p", {"go.mod": MODULE["go.mod"], "m_test.go": test, **CGO, **PROGRAM})
    env = {"PATH": path_without(tmp_path / "bin", "go")}
    assert hwmatrix("init", "--source", CHECKOUT, cwd=folder, env=env).code == 0
    assert run(folder, "sandbox", "--profile", "quick", env=env).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "module", ["github.com/klauspost/cpuid/v2@v2.2.10", "github.com/zeebo/blake3@v0.2.4"]
)
def test_a_published_module_has_the_counts_of_go_test(tmp_path, module):
    found = subprocess.check_output(["go", "mod", "download", "-json", module], cwd=tmp_path, timeout=600)
    folder = tmp_path / "p"
    subprocess.run(["cp", "-r", "--no-preserve=mode", json.loads(found)["Dir"], folder], check=True)
    assert hwmatrix("init", "--source", CHECKOUT, cwd=folder).code == 0
    cell = run(folder, "sandbox", "--only", "cpu=host").cell("tests")
    assert Counter(outcomes(cell).values()) == own_counts(folder, "./...")
