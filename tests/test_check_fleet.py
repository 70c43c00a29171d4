"""check on a requirements file, on an executable, and under the native mask."""

import pytest
from support import compile_c, hwmatrix, write_files
from test_check import answer, wheel
from test_check_gate import AVX, FLAGS, OLD_LAPTOP, outcomes, pure_wheel

MACHINES = {"machines/old-1": OLD_LAPTOP, "machines/old-2": OLD_LAPTOP, "machines/new": f"Flags: {FLAGS}\n"}
PROGRAM = """
    int main(int count, char **words) {
        if (count > 1) __asm__ volatile("vpxor %xmm0, %xmm0, %xmm0");
        return 0;
    }
"""


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "cannot read requirements.txt"),
        ("# nothing yet\n", "lists no package"),
        ("numpy\nscipy=1\n", "requirements.txt:2:"),
        ("-e .\n", "build its wheel"),
    ],
)
def test_a_bad_requirements_file_is_refused_before_anything_runs(tmp_path, text, complaint):
    write_files(tmp_path, {"requirements.txt": text} if text else {})
    outcome = hwmatrix("check", "-r", "requirements.txt", cwd=tmp_path)
    assert (outcome.code, complaint in outcome.stderr) == (2, True), outcome


@pytest.mark.engine
def test_a_fleet_gets_one_table_of_packages_by_machines(tmp_path):
    wheel(tmp_path / "wheels", "1.0", AVX)
    local = pure_wheel(tmp_path / "own", "modest")
    lines = ["--no-index", "-f wheels", "Quick_Maths  # ours", f"own/{local.name}", "winreg; os_name == 'nt'"]
    write_files(tmp_path, {"requirements.txt": "\r\n".join(["\ufeff", *lines]).encode(), **MACHINES})
    outcome = hwmatrix(
        "check", "-r", "requirements.txt", "--cpu", *MACHINES, "--engine", "sandbox", cwd=tmp_path
    )
    assert outcome.code == 1, outcome
    assert [line.split() for line in outcome.stdout.splitlines()[:3]] == [
        ["Package", "Python", "OS", "old-1", "+1", "new", "Native", "files", "loaded", "Needs"],
        ["quick-maths", "1.0", "3.11", "debian-13", "FAIL", "pass", "1", "of", "1", "-"],
        ["modest", "1.0", "3.11", "debian-13", "pass", "pass", "-", "-"],
    ]
    assert outcome.stderr.count("__requirements@latest__") == 4
    assert "Left out: winreg on x86_64" in outcome.stdout


@pytest.mark.engine
def test_a_list_that_cannot_be_installed_whole_never_passes(tmp_path):
    for version in ("1.0", "2.0"):
        pure_wheel(tmp_path / "wheels", "modest", version=version)
    pure_wheel(tmp_path / "wheels", "fussy", metadata="Requires-Dist: modest>=3\n")
    write_files(tmp_path, {"r.txt": "--no-index\n-f wheels\nmodest<2\nfussy\n"})
    found = answer(tmp_path, "check", "-r", "r.txt", "--cpu", "host", code=3)
    assert outcomes(found) == {"r.txt": "not-tried", "modest 1.0": "pass", "fussy": "not-tried"}


@pytest.mark.engine
def test_an_executable_is_run_as_it_is_or_with_the_options_given(tmp_path):
    compile_c(PROGRAM, tmp_path / "true")  # A shell would take this name for its own command.
    assert answer(tmp_path, "check", "./true", "--cpu", "Nehalem", "--run", "--fast", code=1)["rows"]
    assert answer(tmp_path, "check", "true", "--cpu", "Nehalem")["outcome"] == "pass"

    (tmp_path / "true").rename(tmp_path / "my tool")
    arguments = ("check", "my tool", "--cpu", "Nehalem", "--run", "'my tool' fast; echo done")
    (row,) = answer(tmp_path, *arguments, "--mask", "native", code=1)["rows"]
    assert [(cell["mask"], cell["diagnosis"]["feature"]) for cell in row["cells"]] == [("native", "avx")]


@pytest.mark.engine
@pytest.mark.slow
def test_the_floor_of_an_executable(tmp_path):
    found = answer(tmp_path, "check", compile_c(PROGRAM, tmp_path / "tool"), "--run", "--fast")
    assert (found["oldest_cpu"], found["requires"]) == ("SandyBridge", ["avx"])


@pytest.mark.engine
def test_a_library_is_not_taken_for_a_program(tmp_path):
    compile_c("int f(void) { return 0; }", tmp_path / "libf.so", "-shared", "-fPIC")
    (row,) = answer(tmp_path, "check", "libf.so", "--cpu", "host", code=3)["rows"]
    assert "is a library" in row["reason"]


@pytest.mark.engine
def test_a_path_that_reads_as_a_glob_never_stands_for_another_wheel(tmp_path):
    pure_wheel(tmp_path / "dist1", "a")
    pure_wheel(tmp_path / "dist[1]", "a", "raise SystemExit(1)")
    outcome = hwmatrix("check", "dist[1]/", "--cpu", "host", "--engine", "sandbox", cwd=tmp_path)
    assert outcome.code in (1, 3), outcome
