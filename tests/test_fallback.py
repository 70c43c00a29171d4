"""By default a cell runs natively, and QEMU takes it only if the native mask cannot. It hides no failure."""

import shlex
import shutil
import subprocess
import sys

import pytest
from support import compile_c, hwmatrix, link_cache, planned, run, shell, write_files, write_project

from hwmatrix.isa.cpu import parse_cpu

pytestmark = pytest.mark.engine

UNDER_QEMU = "test -e /opt/qemu/qemu-x86_64"
WHICH_MASK = f"if {UNDER_QEMU}; then echo qemu; else echo native; fi"
BEYOND_THE_MASK = ": 3<> /proc/self/mem"
CANNOT_START = "the native mask cannot start on this host"
DIES_NATIVELY = """
    #include <string.h>
    #include <unistd.h>
    int main(int count, char **words) {
        return strcmp(words[1], "-n") ? execv("/opt/hwmatrix/real", words) : 125;
    }
"""


def ran_natively(outcome, cell):
    return cell["mask"] == "native" or (outcome.reports / "cells" / cell["id"] / "native").exists()


def test_the_default_is_native_and_a_rerun_names_any_other_mask(tmp_path):
    write_project(tmp_path, {"s": shell(f"{WHICH_MASK}; false")}, cpu="Nehalem")
    outcome = run(tmp_path, "sandbox")
    (cell,) = outcome.cells
    assert (cell["verdict"], cell["output"], "--mask" in cell["rerun"]) == ("fail", "native\n", False)
    assert [path.name for path in (outcome.reports / "cells" / cell["id"]).iterdir()] == ["output.log"]

    with (tmp_path / "matrix.yaml").open("a") as matrix:
        matrix.write("mask: qemu\n")
    for flags, named, output in (([], "qemu", "qemu\n"), (["--mask", "auto"], "auto", "native\n")):
        (cell,) = run(tmp_path, "sandbox", *flags).cells
        assert (cell["output"], f"--mask {named}" in cell["rerun"]) == (output, True)
    assert hwmatrix(*shlex.split(cell["rerun"])[1:], cwd=tmp_path).cells[0]["mask"] == "native"


def test_where_the_native_mask_cannot_start_qemu_gives_the_verdicts(
    common_layers, avx_program, tmp_path, monkeypatch
):
    cache = link_cache(tmp_path / "cache", copy="helpers-*")
    monkeypatch.setenv("HWMATRIX_CACHE", str(cache))
    scenarios = {
        "avx": {"run": ["./avx"], "files": {"avx": avx_program}, "exclude": [{"cpu": "m.txt"}]},
        "agrees": shell("echo 1", agree={"reference": "SandyBridge"}),
    }
    write_files(tmp_path, {"m.txt": parse_cpu("Skylake-Server").cpuinfo(1)})
    write_project(tmp_path, scenarios, cpu=["Nehalem", "SandyBridge", "m.txt"])
    assert hwmatrix("run", "--engine", "sandbox", "--only", "cpu=SandyBridge", cwd=tmp_path).code == 0
    wrapper = compile_c(DIES_NATIVELY, tmp_path / "wrapper", "-static", target="x86_64-linux-musl")
    for supervisor in cache.glob("layers/helpers-*/files/supervisor"):
        supervisor.rename(supervisor.with_name("real"))
        shutil.copy(wrapper, supervisor)

    outcome = hwmatrix("run", "--engine", "sandbox", "--verbose", cwd=tmp_path)
    assert {(cell["mask"], cell["cached"]) for cell in outcome.cells} == {("qemu", False)}
    verdicts = {(cell["scenario"], cell["axes"]["cpu"][:7]): cell["verdict"] for cell in outcome.cells}
    assert verdicts == {
        ("avx", "Nehalem"): "fail",
        ("avx", "SandyBr"): "pass",
        ("agrees", "Nehalem"): "pass",
        ("agrees", "SandyBr"): "pass",
        ("agrees", "Skylake"): "unavailable",
    }
    lines = [line for line in outcome.stdout.splitlines() if line.startswith("QEMU ran")]
    assert [CANNOT_START in line for line in lines] == [True]
    assert outcome.stderr.count("/supervisor -n ") == 2  # The first cell's model, and a plain one.

    cell = outcome.cell("avx", cpu="SandyBridge")["id"]
    plugin = [sys.executable, "-m", "pytest", "--hwmatrix", "--hwmatrix-engine=sandbox", "-k", cell]
    for done in (
        hwmatrix("shell", "--engine", "sandbox", cell, "--", "./avx", cwd=tmp_path),
        hwmatrix(
            "check", "--engine", "sandbox", avx_program, "--cpu=Haswell", "--cpu=IvyBridge", cwd=tmp_path
        ),
    ):
        assert (done.code, (done.stdout + done.stderr).count(CANNOT_START)) == (0, 1), done
    assert subprocess.check_output(plugin, cwd=tmp_path, text=True, timeout=300).count(CANNOT_START) == 1
    assert run(tmp_path, "sandbox", "--mask", "native", "--cell", cell).cells[0]["verdict"] == "error"


def test_a_give_up_is_remembered_for_the_same_work_only(cache, tmp_path):
    scenarios = {"beyond": shell(BEYOND_THE_MASK), "plain": shell("true")}
    write_project(tmp_path, scenarios, cpu=["Nehalem", "SandyBridge"])

    def runs(*flags):
        outcome = run(tmp_path, "sandbox", "--jobs", "1", *flags)
        assert outcome.code == 0, outcome
        assert all("its own memory" in c["mask_reason"] for c in outcome.cells if c["mask"] == "qemu")
        return sorted((c["scenario"], c["mask"], ran_natively(outcome, c)) for c in outcome.cells)

    plain = [("plain", "native", True)] * 2
    assert runs() == [("beyond", "qemu", False), ("beyond", "qemu", True), *plain]
    assert runs() == [("beyond", "qemu", False)] * 2 + plain
    write_project(tmp_path, {"beyond": shell("true")}, cpu="Nehalem")
    assert runs("--scenario", "beyond") == [("beyond", "native", True)]


def test_remembering_hides_nothing_that_failed_on_the_real_cpu(cache, tmp_path):
    on_real_nehalem = f"{UNDER_QEMU} || grep -qw avx /proc/cpuinfo ||"
    scenarios = {
        "exits": shell(f"{on_real_nehalem} exit 4; {BEYOND_THE_MASK}"),
        "crashes": shell(f"{on_real_nehalem} sh -c 'kill -SEGV $$'; {BEYOND_THE_MASK}"),
        "prints": shell(f"{on_real_nehalem} echo wrong; {BEYOND_THE_MASK}", expect={"not_output": "wrong"}),
    }
    write_project(tmp_path, scenarios, cpu=["Nehalem", "SandyBridge"])
    for cpu, verdict in (("Nehalem", "fail"), ("SandyBridge", "pass"), ("Nehalem", "fail")):
        outcome = run(tmp_path, "sandbox", "--only", f"cpu={cpu}")
        assert [cell["verdict"] for cell in outcome.cells] == [verdict] * 3, outcome


def test_a_reference_and_a_shell_go_to_qemu_as_a_cell_does(cache, tmp_path):
    script = f"if grep -qw avx /proc/cpuinfo; then {BEYOND_THE_MASK}; fi; echo 1"
    write_project(tmp_path, {"s": shell(script, agree=True)}, cpu=["Nehalem", "SandyBridge"])
    (cell,) = run(tmp_path, "sandbox", "--only", "cpu=Nehalem").cells
    assert (cell["verdict"], cell["mask"]) == ("pass", "native"), cell

    def in_shell(script):
        command = ("shell", "--engine", "sandbox", planned(tmp_path)[0].id, "--", "sh", "-c", script)
        done = hwmatrix(*command, cwd=tmp_path)
        return done.code, done.stdout, "QEMU is used" in done.stderr

    assert in_shell(f"{WHICH_MASK}; kill -KILL $$") == (137, "native\n", False)
    assert in_shell(f"{BEYOND_THE_MASK}; {WHICH_MASK}") == (0, "qemu\n", True)


def test_qemu_decides_a_time_out_of_the_mask_but_not_one_of_the_program(tmp_path):
    source = """
        int main(void) {
            for (int turn = 0; turn < 10000000; turn++) {
                int leaf = 0;
                __asm__ volatile("cpuid" : "+a"(leaf) :: "rbx", "rcx", "rdx");
            }
        }
    """
    asks = {"run": ["./it"], "files": {"it": compile_c(source, tmp_path / "it")}, "timeout": 4}
    scenarios = {
        "asks": asks,
        "sleeps": shell(f"{UNDER_QEMU} || sleep 99", timeout=2),
        "spins": shell(f"{UNDER_QEMU} || while :; do :; done", timeout=2),
    }
    outcome = run(write_project(tmp_path, scenarios, cpu="Nehalem"), "sandbox")
    assert (outcome.cell("asks")["verdict"], outcome.cell("asks")["mask"]) == ("pass", "qemu"), outcome
    assert "not the program's failure" in outcome.cell("asks")["mask_reason"]
    for cell in map(outcome.cell, ("sleeps", "spins")):
        assert (cell["verdict"], cell["mask"], cell["diagnosis"]["kind"]) == ("fail", "native", "timeout")

    write_project(tmp_path, {"asks": asks | {"timeout": 1, "known": {"kind": "timeout"}}}, cpu="Nehalem")
    (cell,) = run(tmp_path, "sandbox", "--mask", "native", "--scenario", "asks").cells
    assert (cell["verdict"], "not the program's failure" in cell["reason"]) == ("error", True)
