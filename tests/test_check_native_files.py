"""What `check` says of the native files that it loaded, of those that it did not, and of the system."""

import zipfile

import pytest
from support import compile_c, hwmatrix, make_wheel
from test_against import linked_to
from test_check import LOADER, answer, library

from hwmatrix.commands.check.comparison import compare_releases
from hwmatrix.commands.check.findings import Row, headline
from hwmatrix.commands.check.native_files import NativeFiles, UnloadedFile
from hwmatrix.commands.check.search import failure_apart_from_the_cpu
from hwmatrix.diagnose.logs.cause import cause_of_death
from hwmatrix.diagnose.logs.crash import Crash
from hwmatrix.isa.instruction import decode
from hwmatrix.results import CellResult, Diagnosis

AVX2 = "vpbroadcastq %%xmm0, %%ymm0"
IDLE = 'void idle(void) { __asm__ volatile("vpbroadcastq %xmm0, %ymm0"); }'
CLOCK = "#include <time.h>\nint f(void) { return clock_gettime(0, 0); }"
TOO_OLD = Diagnosis(kind="symbol-version", summary="It lacks the version GLIBC_2.23.")


def shared(source, path, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    return compile_c(source, path, "-shared", "-fPIC", *flags)


def text(folder, *arguments, code=0):
    outcome = hwmatrix("check", *arguments, "--engine", "sandbox", cwd=folder)
    assert outcome.code == code, outcome
    return [" ".join(line.split()) for line in outcome.stdout.splitlines()]


def needs(cpu="qemu64", loaded=(), rest=(), recorded=True, **more):
    native = NativeFiles(recorded=recorded, loaded=loaded, not_loaded=rest)
    cells = [CellResult(id="c", scenario="s", axes={}, verdict="pass")]
    facts = {"package": "p", "arch": "x86_64", "cells": cells, "is_searched": True}
    return Row(oldest_cpu=cpu, native_files=native, **facts | more)


def unloaded(requires=(), contains=(), scanned=True):
    return [UnloadedFile(path="b.so", scanned=scanned, requires=requires, contains=contains)]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([needs()], "Oldest CPU: qemu64"),
        ([needs(loaded=["a.so"])], "Oldest CPU: qemu64"),
        (
            [needs(loaded=["a.so"], rest=unloaded())],
            "Oldest CPU: qemu64, for the native files that were loaded",
        ),
        ([needs(rest=unloaded())], "Oldest CPU: not shown: none of its native files was loaded"),
        (
            [needs(rest=unloaded(), recorded=False)],
            "Oldest CPU: not shown: no cell passed, so none of its native files counts as loaded",
        ),
        (
            [needs(loaded=["b.so"]), needs(rest=unloaded(["avx2"]))],
            "Oldest CPU: not shown: none of its native files was loaded with 1;"
            " a scan shows that a file which was not loaded needs avx2",
        ),
        ([needs(), needs(None, is_searched=False)], "Result: 0 passed, 0 failed, 2 not tried"),
        ([needs(), needs("cortex-a53", arch="aarch64")], "Result: 0 passed, 0 failed, 2 not tried"),
        ([needs(None)], "Oldest CPU: none up to Haswell"),
        ([needs(None, failure=TOO_OLD)], f"Does not work: {TOO_OLD.summary}"),
        ([needs(), needs(None, failure=TOO_OLD)], f"Does not work: with 1: {TOO_OLD.summary}"),
    ],
)
def test_the_headline_claims_no_more_than_was_seen(parts, expected):
    rows = [part.model_copy(update={"place": str(number)}) for number, part in enumerate(parts)]
    assert headline(rows) == expected


@pytest.mark.parametrize(
    ("found", "cpu", "doubt"),
    [
        (needs(rest=unloaded(contains=["avx2"])), "Nehalem", "hold instructions of avx2"),
        (needs(rest=unloaded(contains=["avx2"])), "Haswell", None),
        (needs(rest=unloaded(scanned=False)), "Haswell", "not all were scanned"),
        (needs(loaded=["a.so"], rest=unloaded(contains=["avx2"])), "Nehalem", None),
        (needs(loaded=["a.so"], rest=unloaded(["avx2"])), "Nehalem", "load-time code needs avx2"),
        (needs(loaded=["a.so"], rest=unloaded(["pni"])), "host", None),
    ],
)
def test_a_gate_doubts_a_pass_that_the_scan_does_not_bear_out(found, cpu, doubt):
    reason = found.native_files.doubt(cpu)
    assert reason.endswith(doubt) if doubt else reason is None


@pytest.mark.parametrize(("code", "is_the_cpu"), [("0f0b", False), ("c4e27d59c0", True), ("", True)])
def test_a_deliberate_trap_is_no_matter_of_cpus(code, is_the_cpu):
    crash = Crash(library="a.so", instruction=decode(bytes.fromhex(code), "x86_64") if code else None)
    diagnosis = Diagnosis(**vars(cause_of_death("SIGILL", crash, None)))
    cell = CellResult(id="c", scenario="s", axes={}, verdict="fail", diagnosis=diagnosis)
    assert (failure_apart_from_the_cpu(cell) is None) == is_the_cpu


def test_native_files_for_other_platforms_alone_show_no_oldest_cpu():
    found = needs()
    found.native_files.only_for = ["linux-aarch64"]
    assert headline([found]).endswith("not shown: its native files are only for linux-aarch64")


def test_against_names_a_cause_that_is_not_the_cpu():
    (need,) = compare_releases([needs(None, failure=TOO_OLD)], [needs()])
    assert ("GLIBC_2.23" in need, "Haswell" in need) == (True, False)


def lazy_wheel(folder, name="lazy", start=""):
    return make_wheel(
        folder, name, {f"{name}/__init__.py": start, f"{name}/libcore.so": library(folder, AVX2)}
    )


@pytest.mark.engine
def test_a_gate_says_what_each_import_loaded_and_scans_the_rest(tmp_path):
    dist = tmp_path / "dist"
    lazy_wheel(dist)
    harmless = shared(CLOCK, dist / "h.so")
    make_wheel(dist, "harmless", {"harmless/__init__.py": "", "harmless/libcore.so": harmless})
    files = {"part/libcore.so": harmless, "part/libcore.so.1": harmless}
    make_wheel(dist, "part", files | {"part/__init__.py": LOADER, "part/b.so": shared(IDLE, dist / "b.so")})
    make_wheel(dist, "front", {"front.py": ""}, fields="Requires-Dist: lazy\n")
    make_wheel(dist, "cut", {"cut/__init__.py": "", "cut/libcore.so": harmless.read_bytes()[:2000]})
    for_arm = compile_c(CLOCK, dist / "arm.so", "-shared", "-fPIC", target="aarch64-linux-gnu.2.17")
    make_wheel(dist, "arm", {"arm/__init__.py": "", "arm/libcore.so": for_arm})
    lines = text(tmp_path, "dist", "--cpu", "Nehalem", "--cpu", "host", "--os", "debian-13", code=3)
    assert lines[0].endswith("Nehalem host Native files loaded Needs")
    assert {line.split("-")[0]: line.partition("debian-13 ")[2] for line in lines[1:7]} == {
        "dist/arm": "not tried not tried - -",
        "dist/cut": "not tried not tried 0 of 1 -",
        "dist/front": "not tried pass 0 of 1 -",
        "dist/harmless": "pass pass 0 of 1 GLIBC_2.17",
        "dist/lazy": "not tried pass 0 of 1 -",
        "dist/part": "pass pass 2 of 3 GLIBC_2.17",
    }
    assert any("its native files are only for linux-aarch64" in line for line in lines)
    assert any("lazy/libcore.so was not loaded, and its load-time code needs avx2" in line for line in lines)


@pytest.mark.engine
def test_code_from_run_counts_even_in_a_child_that_ends_abruptly(tmp_path):
    code = "import lazy, os\nif not os.fork(): lazy.load()\nelse: os.wait()\nos._exit(0)"
    wheel = lazy_wheel(tmp_path, start=f"def load(): {LOADER}")
    (row,) = answer(tmp_path, "check", wheel, "--cpu", "Haswell", "--run", code)["rows"]
    assert (row["native_files"]["loaded"], row["native_files"]["not_loaded"]) == (["lazy/libcore.so"], [])


@pytest.mark.engine
def test_code_from_run_that_loads_none_of_the_native_files_is_no_pass(tmp_path):
    lines = text(tmp_path, lazy_wheel(tmp_path), "--cpu", "host", "--run", "import lazy", code=3)
    assert any("none of its native files was loaded" in line for line in lines)
    lines = text(tmp_path, program(tmp_path), "--run", "true", code=3)
    assert "Oldest CPU not shown: none of its native files was loaded" in lines


@pytest.mark.engine
def test_a_library_of_a_dependency_does_not_stand_for_the_packages_own(tmp_path):
    other = compile_c("int other; int main(void) { return other; }", tmp_path / "other")
    files = (program(tmp_path), "--with", other)
    text(tmp_path, *files, "--cpu", "host", "--run", "other", code=3)


@pytest.mark.engine
def test_bisect_takes_no_pass_from_a_package_that_falls_back(tmp_path):
    start = f"def load(): {LOADER}\nif 'avx' not in open('/proc/cpuinfo').read(): raise SystemExit('no AVX')"
    wheel = make_wheel(
        tmp_path, "lazy", {"lazy/__init__.py": start, "lazy/libcore.so": library(tmp_path, "nop")}
    )
    ends = ("--axis", "cpu", "--good", "SandyBridge", "--bad", "Westmere", "--engine", "sandbox")
    outcome = hwmatrix("bisect", wheel, *ends, "--run", "import lazy", cwd=tmp_path)
    assert (outcome.code, "without loading any of its native code" in outcome.stderr) == (3, True), outcome
    assert hwmatrix("bisect", wheel, *ends, "--run", "import lazy; lazy.load()", cwd=tmp_path).code == 0


@pytest.mark.engine
@pytest.mark.slow
def test_an_import_that_loads_no_native_file_gives_no_oldest_cpu(tmp_path):
    wheel = lazy_wheel(tmp_path)
    lines = text(tmp_path, wheel, "--against", wheel)
    assert lines[4].startswith("Oldest CPU not shown: none of its native files was loaded; a scan shows")
    assert " pass not shown 0 of 1 " in lines[1]
    assert not any("nothing beyond" in line or "works from" in line for line in lines)
    assert lines[lines.index("needs avx2 to load:") + 1] == "lazy/libcore.so"
    assert "to load. Its calls may need more" in lines[-1]
    found = answer(tmp_path, "check", wheel)
    assert (found["oldest_cpu"], found["headline"].split(":")[1]) == ("qemu64", " not shown")
    assert found["native_files"]["not_loaded"][0]["requires"] == ["avx2"]


def program(folder, *flags):
    target = {"target": "x86_64-linux-musl"} if "-static" in flags else {}
    return compile_c("int main(void) { return 0; }", folder / "tool", *flags, **target)


@pytest.mark.engine
@pytest.mark.parametrize(
    ("flags", "run", "loaded"),
    [
        (["-Wl,--no-as-needed", "-l:libused.so"], [], ["libused.so", "tool"]),
        ([], ["--run", "tool | cat"], ["tool"]),
        pytest.param(["-static"], [], ["tool"], marks=pytest.mark.slow),
        pytest.param(["-static"], ["--run", "tool"], ["tool"], marks=pytest.mark.slow),
    ],
)
def test_the_files_that_an_executable_loaded(tmp_path, flags, run, loaded):
    used, idle = shared("int used;", tmp_path / "libused.so"), shared(IDLE, tmp_path / "libidle.so")
    files = (program(tmp_path, f"-L{tmp_path}", *flags), "--with", used, "--with", idle)
    (row,) = answer(tmp_path, "check", *files, "--cpu", "Nehalem", *run)["rows"]
    assert sorted(row["native_files"]["loaded"]) == loaded
    rest = {file["path"]: file["contains"] for file in row["native_files"]["not_loaded"]}
    assert rest["libidle.so"] == ["avx2"]


@pytest.mark.engine
def test_a_system_that_is_too_old_is_the_headline(tmp_path):
    (tmp_path / "versions").write_text("GLIBC_2.99 { future; };")
    script = f"-Wl,--version-script={tmp_path}/versions"
    newer = shared("int future(void) { return 0; }", tmp_path / "libm.so.6", "-Wl,-soname,libm.so.6", script)
    tool = compile_c(
        "int future(void); int main() { return future(); }", tmp_path / "tool", "-Wl,--no-as-needed", newer
    )
    newer.unlink()
    lines = text(tmp_path, tool, code=1)
    assert lines[1].endswith("FAIL - ? of 1 GLIBC_2.99")
    assert lines[4].startswith("Does not work A library of the system is too old")
    assert lines[5] == "System GLIBC_2.99 (tool)"
    assert not any("CPU" in line for line in lines[1:-1])


@pytest.mark.engine
def test_files_that_were_never_loaded_do_not_pass_if_the_system_may_lack_what_they_need(tmp_path):
    needed = {
        "gomp": ("libgomp.so.1", "GOMP_4.5"),
        "future": ("libm.so.6", "GLIBC_2.99"),
        "relr": ("libm.so.6", "GLIBC_ABI_DT_RELR"),
    }
    for name, (soname, version) in needed.items():
        user, _ = linked_to(tmp_path / name, soname, version)
        make_wheel(tmp_path / "dist", name, {f"{name}/__init__.py": "", f"{name}/a.so": user})
    future, gomp, relr = answer(tmp_path, "check", "dist", "--cpu", "host", code=3)["rows"]
    assert (gomp["outcome"], "they need libgomp.so.1;" in gomp["reason"]) == ("not-tried", True)
    assert (future["outcome"], "they need GLIBC_2.99;" in future["reason"]) == ("not-tried", True)
    assert (relr["outcome"], relr["native_files"]["floor_set_by"]) == (
        "pass",
        {"GLIBC_ABI_DT_RELR": "relr/a.so"},
    )


@pytest.mark.engine
@pytest.mark.slow
def test_a_jars_variant_for_another_cpu_is_scanned_and_other_platforms_do_not_count(tmp_path):
    with zipfile.ZipFile(tmp_path / "natives.jar", "w") as jar:
        jar.write(library(tmp_path / "avx2", AVX2), "linux-avx2/libcore.so")
        jar.write(library(tmp_path / "plain", "nop"), "linux/libcore.so")
        jar.write(shared("#include <stdio.h>\nint f() { return puts(0); }", tmp_path / "f.so"), "linux/f.so")
        jar.write(library(tmp_path / "other", "nop; nop"), "freebsd/libcore.so")
    (row,) = answer(tmp_path, "check", "natives.jar", "--cpu", "host")["rows"]
    native = row["native_files"]
    assert native["loaded"] == ["natives.jar!/linux/libcore.so", "natives.jar!/linux/f.so"]
    assert native["not_loaded"] == [
        {"path": "natives.jar!/linux-avx2/libcore.so", "scanned": True, "requires": [], "contains": ["avx2"]}
    ]
    assert native["floor_set_by"] == {"GLIBC_2.2.5": "natives.jar!/linux/f.so"}
