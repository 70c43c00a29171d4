"""Quirks in real cells: what a program meets, and the proof of it."""

import os
from contextlib import nullcontext

import pytest
from reporting import call
from support import CHECKOUT, compile_c, hwmatrix, planned, python, run, shell, write_project

from hwmatrix.quirks.folders import NoexecTmp
from hwmatrix.quirks.registry import QUIRKS

pytestmark = pytest.mark.engine

ARM = "cortex-a76"
ON_THE_HOST = [name for name in QUIRKS if name != "16k-pages"]
LOOKS_AROUND = """
    import ctypes, glob, os, shutil, tempfile, threading, _struct

    def attempt(action):
        try:
            action()
        except (OSError, RuntimeError):
            return "no"
        return "yes"

    def load_from(folder):
        ctypes.CDLL(shutil.copy(_struct.__file__, folder))

    folders = (tempfile.gettempdir(), "/var/tmp", "/dev/shm")
    print("loads", *(attempt(lambda: load_from(folder)) for folder in folders))
    print("home", attempt(lambda: os.mkdir(os.path.expanduser("~/.cache"))))
    print("thread", attempt(threading.Thread().start))
    print("pidfd", "yes" if ctypes.CDLL(None).syscall(434, os.getpid(), 0) > 0 else "no")
    os.sched_setaffinity(0, range(64))
    counts = {
        os.cpu_count(),
        len(os.sched_getaffinity(0)),
        max(os.sched_getaffinity(0)) + 1,
        ctypes.CDLL(None).sched_getcpu() + 1,
        os.sysconf("SC_NPROCESSORS_CONF"),
        open("/proc/cpuinfo").read().count("processor\\t"),
        len(glob.glob("/sys/devices/system/cpu/cpu[0-9]*")),
    }
    print("one core", counts == {1})
    print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("Cap")))
"""
USUAL = {
    "loads": "yes yes yes",
    "home": "yes",
    "thread": "yes",
    "pidfd": "yes",
    "one core": str(os.cpu_count() == 1),
}
CHANGES = {
    "none": {},
    "noexec-tmp": {"loads": "no no no"},
    "read-only-home": {"home": "no"},
    "one-core": {"one core": "True"},
    "old-seccomp": {"thread": "no", "pidfd": "no"},
    "old-kernel": {"pidfd": "no"},
}


def assert_each_changes_only_its_own(cells):
    for cell in cells:
        quirk = cell["axes"]["quirk"]
        lines = [f"{name} {value}" for name, value in (USUAL | CHANGES[quirk]).items()]
        no_capabilities = " ".join(["0" * 16] * 5)
        assert (cell["verdict"], cell["output"].splitlines()) == ("pass", [*lines, no_capabilities]), cell
        assert cell["proof"].get("quirk", {}) == QUIRKS[quirk].expected


def test_a_program_meets_each_quirk(engine, tmp_path):
    outcome = run(write_project(tmp_path, {"s": python(LOOKS_AROUND)}, quirk=ON_THE_HOST), engine)
    assert len(outcome.cells) == len(CHANGES)
    assert_each_changes_only_its_own(outcome.cells)


@pytest.mark.slow
def test_a_program_meets_each_quirk_on_podman(own_podman, tmp_path):
    write_project(tmp_path, {"s": python(LOOKS_AROUND)}, quirk=ON_THE_HOST)
    assert_each_changes_only_its_own(run(tmp_path, "podman", env=own_podman).cells)


@pytest.mark.parametrize("mask", ["qemu", pytest.param("native", marks=pytest.mark.slow)])
def test_under_a_mask_a_quirk_is_true_or_unavailable(tmp_path, mask):
    write_project(tmp_path, {"s": python(LOOKS_AROUND)}, cpu="Nehalem", quirk=list(QUIRKS)[1:])
    cells = run(tmp_path, "sandbox", "--mask", mask).cells
    refused = {cell["axes"]["quirk"]: cell["reason"] for cell in cells if cell["verdict"] == "unavailable"}
    assert "choose an Arm CPU" in refused.pop("16k-pages")
    assert list(refused) == (["noexec-tmp", "old-seccomp", "old-kernel"] if mask == "qemu" else [])
    assert all("--mask auto" in reason for reason in refused.values())
    assert_each_changes_only_its_own([cell for cell in cells if cell["verdict"] != "unavailable"])


def no_arguments():
    return nullcontext([])


@pytest.mark.parametrize(
    ("quirk", "part", "left_out", "complaint"),
    [
        ("noexec-tmp", "noexec_folders", (), "/tmp: 'write ok, map as code ok, run ok'"),
        ("noexec-tmp", "noexec_folders", ("/tmp", "/var/tmp"), "hold: /dev/shm"),
        ("read-only-home", "read_only_folders", (), "/cell/home: 'write ok"),
        ("one-core", "supervisor_arguments", no_arguments, "sched_getaffinity"),
        ("one-core", "files", dict, "/proc/cpuinfo"),
        ("one-core", "folders", dict, "online in /sys"),
        ("16k-pages", "adapt", lambda mask: mask, "page size: '4096'"),
        pytest.param("16k-pages", "supervisor_arguments", no_arguments, "'4096'", marks=pytest.mark.slow),
        ("old-seccomp", "supervisor_arguments", no_arguments, "clone3: 'EINVAL' and not 'EPERM'"),
        ("old-kernel", "supervisor_arguments", no_arguments, "clone3: 'EINVAL' and not 'ENOSYS'"),
    ],
)
def test_the_proof_fails_when_the_quirk_is_not_applied(
    tmp_path, monkeypatch, quirk, part, left_out, complaint
):
    if quirk == "one-core" and len(os.sched_getaffinity(0)) == 1:
        pytest.skip("this host has the quirk itself")
    monkeypatch.setattr(QUIRKS[quirk], part, left_out)
    write_project(tmp_path, {"s": shell("true")}, cpu=ARM if quirk == "16k-pages" else "host", quirk=quirk)
    (cell,) = call(tmp_path, "run", "--engine", "sandbox", "--no-cache").cells
    assert cell["verdict"] == "error"
    assert f"the quirk {quirk} does not hold" in cell["reason"]
    assert complaint in cell["reason"]


def test_the_proof_sees_that_qemu_maps_code_from_a_noexec_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(NoexecTmp, "refusal", lambda *_: None)
    write_project(tmp_path, {"s": shell("true")}, cpu="Nehalem", quirk="noexec-tmp")
    (cell,) = call(tmp_path, "run", "--engine", "sandbox", "--no-cache", "--mask", "qemu").cells
    assert (cell["verdict"], "map as code ok, run EACCES" in cell["reason"]) == ("error", True)


def test_cells_that_run_together_get_different_cores(tmp_path):
    if len(os.sched_getaffinity(0)) == 1:
        pytest.skip("this host has one core")
    scenario = shell("grep Cpus_allowed_list /proc/self/status; nproc --all; sleep 2")
    write_project(tmp_path, {"a": scenario, "b": scenario}, quirk="one-core")
    first, second = (cell["output"].split() for cell in run(tmp_path, "sandbox", "--jobs", "2").cells)
    assert first[1] != second[1]
    assert first[2] == second[2] == "1"


def test_a_shell_has_the_quirk(tmp_path):
    (cell,) = planned(write_project(tmp_path, {"s": shell("true")}, quirk="one-core"))
    assert hwmatrix("shell", "--engine", "sandbox", cell.id, "--", "nproc", cwd=tmp_path).stdout == "1\n"


def test_a_stored_pass_does_not_stand_in_for_a_quirk_and_an_answer_cannot_agree_with_itself(tmp_path):
    scenario = shell("touch ~/f 2>/dev/null; echo $?", agree=True)
    for quirk, verdict in (("none", "pass"), ("read-only-home", "fail")):
        write_project(tmp_path, {"s": scenario}, quirk=quirk)
        (cell,) = call(tmp_path, "run", "--engine", "sandbox").cells
        assert cell["verdict"] == verdict


@pytest.mark.slow
def test_16k_pages_and_the_calls_that_only_qemu_allows(tmp_path):
    source = """
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(int argc, char **argv) {
            char *start = mmap(0, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (*argv[1] == 'a') abort();
            if (*argv[1] == 's') *(volatile char *)8 = 0;
            printf("%d\\n", getpagesize());
            return mprotect(start + atoi(argv[1]), 4096, PROT_READ);
        }
    """
    files = {"pages": compile_c(source, tmp_path / "pages", target="aarch64-linux-gnu.2.17")}
    scenarios = {name: shell(f"./pages {name}", files=files) for name in ("16384", "4096", "abort", "segv")}
    scenarios["descriptor"] = shell("exec 3>log; /bin/true; x=$(seq 100000); wc -c <log")
    outcome = run(write_project(tmp_path, scenarios, cpu=ARM, quirk="16k-pages"), "sandbox")
    assert (outcome.cell("16384")["verdict"], outcome.cell("16384")["output"]) == ("pass", "16384\n")
    assert outcome.cell("4096")["verdict"] == "unavailable"
    assert "pages made a call that is not aligned" in outcome.cell("4096")["reason"]
    for name, signal in (("abort", "SIGABRT"), ("segv", "SIGSEGV")):
        assert (outcome.cell(name)["verdict"], outcome.cell(name)["signal"]) == ("fail", signal)
    assert outcome.cell("descriptor")["output"] == "0\n"


@pytest.mark.slow
def test_a_suite_goes_on_after_a_crash_with_each_quirk(tmp_path):
    tests = "import os\ndef test_crashes(): os.abort()\ndef test_passes(tmp_path): (tmp_path / 'f').touch()\n"
    scenario = {"suite": {"runner": "pytest", "paths": ["test_it.py"]}, "files": {"test_it.py": tests}}
    write_project(tmp_path, {"s": scenario}, {"py": {"pip": ["pytest"]}}, quirk=ON_THE_HOST)
    outcomes = [[test["outcome"] for test in cell["tests"]] for cell in run(tmp_path, "sandbox").cells]
    assert outcomes == [["crashed", "passed"]] * len(ON_THE_HOST)


@pytest.mark.slow
def test_a_jvm_counts_one_core(tmp_path):
    code = """
        public class Repro {
            public static void main(String[] args) {
                System.out.println(Runtime.getRuntime().availableProcessors());
            }
        }
    """
    scenario = {"frameworks": ["jvm"], "run": "Repro.java", "files": {"Repro.java": code}}
    axes = {"framework": ["jvm"], "cpu": ["host", "Nehalem"], "jdk": [8, 21], "quirk": "one-core"}
    write_project(tmp_path, {"s": scenario}, **axes)
    for mask in ("qemu", "native"):
        assert [cell["output"] for cell in run(tmp_path, "sandbox", "--mask", mask).cells] == ["1\n"] * 4


@pytest.mark.slow
def test_libraries_that_were_unpacked_ahead_do_not_hide_a_quirk(tmp_path):
    recipe = {"maven": ["org.xerial:sqlite-jdbc:3.42.0.0"], "library_path": "*/Linux/x86_64/*.so"}
    files = {"Repro.java": CHECKOUT / "scenarios" / "sqlite-noexec-tmp" / "Repro.java"}
    scenario = {"frameworks": ["db"], "run": "Repro.java", "files": files}
    write_project(tmp_path, {"s": scenario}, {"db": recipe}, framework=["db"], quirk=["none", "noexec-tmp"])
    assert [cell["verdict"] for cell in run(tmp_path, "sandbox").cells] == ["pass", "fail"]


@pytest.mark.slow
def test_the_two_real_reports_fail_with_their_quirk_and_pass_when_cured(engine, tmp_path):
    selection = ("--profile", "nightly", "--scenario", "ruff-*", "--scenario", "sqlite-*")
    outcome = run(CHECKOUT, engine, *selection, "--out", tmp_path)
    assert (outcome.code, sum(cell["verdict"] == "pass" for cell in outcome.cells)) == (0, 5), outcome
    assert {
        cell["id"]: cell["diagnosis"]["kind"] for cell in outcome.cells if cell["verdict"] == "known"
    } == {
        "ruff-16k-pages__ruff@0.0.259__cortex-a76__py3.11__quirk-16k-pages": "page-size",
        "sqlite-noexec-tmp__sqlite-jdbc@3.42.0.0__host__jdk21__quirk-noexec-tmp": "noexec-mount",
    }


@pytest.mark.slow
def test_bisect_tells_that_the_quirk_is_to_blame(tmp_path):
    write_project(tmp_path, {"s": shell("touch ~/f")})
    found = call(tmp_path, "bisect", "s", "--good", "none", "--bad", "read-only-home", "--engine", "sandbox")
    assert "First bad: read-only-home" in found.stdout, found
