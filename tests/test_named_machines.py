"""A green cell ran on the machine that was named, with nothing added and nothing left out."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RARE_CPU, compile_c, hwmatrix, planned, run, shell, write_files, write_project

from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.machine_files import match_machine

HOST = set(Path("/proc/cpuinfo").read_text().split())
SKYLAKE = parse_cpu("Skylake-Server").cpuinfo(1)
XEON_PHI = parse_cpu("Broadwell,+avx512f,+avx512cd,+avx512er,+avx512pf").cpuinfo(1)
SKYLAKES_STAND_IN = "Broadwell,+clflushopt,+clwb"
N1_FLAGS = (
    "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp ssbs"
)
LEVELS = {
    "x86-64-v1": "cmov cx8 fpu fxsr mmx sse sse2",
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
# Each instruction with the first level that has it.
INSTRUCTIONS = {
    "addpd %xmm0, %xmm0": 1,
    "haddps %xmm0, %xmm0": 2,
    "lahf": 2,
    "lea -64(%rsp), %rdi; and $-16, %rdi; cmpxchg16b (%rdi)": 2,
    "vpbroadcastq %xmm0, %ymm0": 3,
    "aesenc %xmm0, %xmm0": 9,
    "pclmulqdq $0, %xmm0, %xmm0": 9,
    "rdrand %eax": 9,
    "rdtscp": 9,
    "rdfsbase %rax": 9,
}


def program_of(instruction, path):
    program = compile_c(f'int main(void) {{ __asm__ volatile("{instruction}"); }}', path)
    return {"run": ["./it"], "files": {"it": program}}


def verdicts(outcome):
    return {cell["scenario"]: cell["verdict"] for cell in outcome.cells}


@pytest.fixture(scope="module")
def avx512(tmp_path_factory):
    return program_of("vpabsq %zmm0, %zmm0", tmp_path_factory.mktemp("avx512") / "avx512")


def test_each_level_adds_exactly_the_features_of_the_psabi():
    below = parse_cpu("x86-64-v1").features
    assert set(LEVELS["x86-64-v1"].split()) <= below
    assert parse_cpu("qemu64").features - below == {"pni", "cx16", "lahf_lm"}
    for level in list(LEVELS)[1:]:
        assert parse_cpu(level).features == below | set(LEVELS[level].split())
        below = parse_cpu(level).features
    assert parse_cpu("x86-64-v3,+aes").features - parse_cpu("x86-64-v3").features == {"aes"}
    assert parse_cpu("X86-64-V3,+aes").name == "x86-64-v3,+aes"


@pytest.mark.engine
@pytest.mark.parametrize("mask", ["qemu", "auto"])
def test_a_level_traps_all_that_is_beyond_it(tmp_path, mask):
    tries = "".join(
        f'if (sigsetjmp(back, 1)) putchar(45); else {{ __asm__ volatile("{text.replace("%", "%%")}"'
        ' ::: "rax", "rcx", "rdx", "rdi", "xmm0", "memory"); putchar(43); }\n'
        for text in INSTRUCTIONS
    )
    source = (
        "#include <setjmp.h>\n#include <signal.h>\n#include <stdio.h>\nsigjmp_buf back;\n"
        f"void trapped(int n) {{ siglongjmp(back, n); }}\n"
        f"int main(void) {{ signal(SIGILL, trapped); {tries} }}"
    )
    scenario = {"run": ["./it"], "files": {"it": compile_c(source, tmp_path / "tries")}}
    outcome = run(write_project(tmp_path, {"s": scenario}, cpu=list(LEVELS)[:3]), "sandbox", "--mask", mask)
    for level in (1, 2, 3):
        cell = outcome.cell("s", cpu=f"x86-64-v{level}")
        assert (cell["id"], cell["verdict"]) == (f"s__py__x86-64-v{level}__py3.11", "pass"), cell
        assert cell["output"] == "".join("+" if first <= level else "-" for first in INSTRUCTIONS.values())


@pytest.mark.engine
def test_a_runtime_that_needs_sse3_is_not_held_against_the_program(tmp_path):
    scenarios = {
        "python": {"run": ["python", "-c", "pass"], "known": [{"signal": "SIGILL"}]},
        "haddps": program_of("haddps %xmm0, %xmm0", tmp_path / "haddps"),
    }
    outcome = run(write_project(tmp_path, scenarios, cpu="x86-64-v1"), "sandbox")
    assert verdicts(outcome) == {"python": "unavailable", "haddps": "fail"}
    assert "`python: system`" in outcome.cell("python")["reason"]


def test_a_machine_file_keeps_its_id_and_is_apart_from_the_models_near_it(tmp_path):
    write_files(tmp_path, {"m.txt": SKYLAKE, "n.txt": SKYLAKE.replace("avx512vl", "avx512vl avx512_vnni")})

    def cells(*cpus):
        found = planned(write_project(tmp_path, {"s": shell("true")}, cpu=list(cpus)))
        return [(cell.id, "avx512f" in parse_cpu(cell.axes["cpu"]).features) for cell in found]

    own_id = f"s__py__{SKYLAKES_STAND_IN}__py3.11"
    assert cells("m.txt") == [(own_id, True)]
    assert cells("m.txt", "Skylake-Server") == [(own_id, True), ("s__py__Skylake-Server__py3.11", True)]
    first, second, plain = cells("m.txt", "n.txt", SKYLAKES_STAND_IN)
    assert (plain, first[1], second[1]) == ((own_id, False), True, True)
    assert len({first[0], second[0], own_id}) == 3
    assert len(set(cells("m.txt", "n.txt"))) == 2


@given(st.sets(st.sampled_from(["avx512f", "avx512vl", "gfni", "vpclmulqdq", "avx_vnni", "amx_tile"])))
def test_a_machine_file_has_all_its_features_and_no_more(features):
    machine = parse_cpu(",".join(["Broadwell", *(f"+{feature}" for feature in sorted(features))]))
    match = match_machine(machine.cpuinfo(1))
    cpu = parse_cpu((match.whole or match.cpu).name)
    assert (cpu.missing, match.cpu.name) == (features, "Broadwell")
    assert cpu.features ^ machine.features <= {"pcid", "x2apic", "invpcid", "monitor", "pku", "xgetbv1"}


@pytest.mark.engine
def test_a_machine_file_has_avx512_where_the_host_has_it(cache, tmp_path, avx512):
    write_files(tmp_path, {"m.txt": SKYLAKE})
    vnni = program_of("vpdpbusd %zmm0, %zmm0, %zmm0", tmp_path / "vnni")
    write_project(tmp_path, {"avx512": avx512, "quiet": shell("true"), "vnni": vnni}, cpu="m.txt")
    outcome = hwmatrix("run", "--engine", "sandbox", cwd=tmp_path)
    expected = "pass" if "avx512vl" in HOST else "unavailable"
    assert verdicts(outcome) == {"avx512": expected, "quiet": expected, "vnni": "fail"}
    assert ("avx512f" in outcome.cell("quiet")["proof"]["cpu"]["cpuid"]) == (expected == "pass")
    assert "m.txt runs as Skylake-Server,+avx512f" in outcome.results["notes"][0]

    for _ in range(2):  # Neither the stored pass above nor that of the stand-in makes it green.
        emulated = hwmatrix("run", "--engine", "sandbox", "--mask", "qemu", "--scenario=quiet", cwd=tmp_path)
        (cell,) = emulated.cells
        assert (emulated.code, cell["verdict"], cell["mask"]) == (3, "unavailable", "qemu")
        assert (cell["id"], cell["axes"]) == (outcome.cell("quiet")["id"], outcome.cell("quiet")["axes"])
        assert "--mask qemu" in cell["rerun"]


@pytest.mark.engine
def test_on_a_host_that_lacks_a_feature_of_the_machine_only_a_real_failure_stands(tmp_path):
    write_files(tmp_path, {"m.txt": XEON_PHI})
    scenarios = {
        "quiet": shell("true"),
        "known": shell("exit 4", known=[{"when": {"cpu": "m.txt"}, "exit_code": 4}]),
        "avx512": program_of("vpxord %zmm0, %zmm0, %zmm0", tmp_path / "avx512f"),
        "fails": shell("exit 4"),
    }
    outcome = run(write_project(tmp_path, scenarios, cpu="m.txt"), "sandbox")
    assert verdicts(outcome) == dict.fromkeys(scenarios, "unavailable") | {"fails": "fail"}
    assert "this host has no avx512" in outcome.cell("quiet")["reason"]
    assert "It ran on Broadwell, which lacks" in outcome.cell("fails")["notes"][0]
    assert hwmatrix("lock", cwd=tmp_path).code == 0
    assert "python" in (tmp_path / "matrix.lock").read_text()


@pytest.mark.engine
def test_check_passes_only_on_the_whole_machine(tmp_path):
    files = {"skylake.txt": SKYLAKE, "phi.txt": XEON_PHI, "old.txt": parse_cpu("Broadwell").cpuinfo(1)}
    program = compile_c("int main(void) {}", write_files(tmp_path, files) / "quiet")
    cpus = [f"--cpu={name}" for name in files]
    outcome = hwmatrix("check", program, *cpus, "--engine", "sandbox", "--json", cwd=tmp_path)
    (row,) = json.loads(outcome.stdout)["rows"]
    assert {name: answer["outcome"] for name, answer in row["machines"].items()} == {
        "skylake.txt": "pass" if "avx512vl" in HOST else "not-tried",
        "phi.txt": "not-tried",
        "old.txt": "pass",
    }
    assert outcome.code == 3


@pytest.mark.parametrize(
    "text",
    [
        f"Vendor ID:  ARM\nModel name:  Neoverse-N1\nModel:  1\nFlags:  {N1_FLAGS}\n",
        f"> Nom de modèle :  Neoverse-N1 \n> Drapeaux :  {N1_FLAGS}\n",
        f"Features\t: {N1_FLAGS}\nCPU implementer\t: 0x41\nCPU variant\t: 0x3\nCPU part\t: 0xd0c\n\n" * 2,
        "CPU: total 4 (initial active 4) 0x41:0x3:0xd0c:1, simd, crc, aes, sha1, sha256, lse\n",
    ],
    ids=["lscpu", "translated", "cpuinfo", "hs_err"],
)
def test_a_file_that_names_an_arm_core_runs_as_that_core(text):
    match = match_machine(text)
    assert (match.cpu.name, match.doubt, match.added) == ("neoverse-n1", "", set())


def test_an_arm_core_that_is_only_mentioned_or_that_qemu_lacks_goes_by_its_flags():
    for name in ("It works on Neoverse-N1\n", "Model name: Kryo-4XX-Gold\n"):
        assert match_machine(f"{name}Flags: {N1_FLAGS}\n").cpu.name == "cortex-a55"
    cut = match_machine(f"Model name: Neoverse-N1\nFlags: {N1_FLAGS.partition(' dcpop')[0]}")
    assert ("cut short" in cut.doubt, cut.added) == (True, {"dcpop", "asimddp"})


@pytest.mark.engine
def test_no_pass_on_an_arm_model_that_is_poorer_than_the_machine(tmp_path):
    files = {
        "more.txt": f"Model name: Cortex-A76\nFlags: {N1_FLAGS} sha3\n",
        "same.txt": f"Model name: Neoverse-N1\nFlags: {N1_FLAGS}\n",
    }
    write_project(write_files(tmp_path, files), {"s": shell("true")}, cpu=list(files))
    cells = {cell["axes"]["cpu"]: cell for cell in run(tmp_path, "sandbox").cells}
    assert {cpu: cell["verdict"] for cpu, cell in cells.items()} == {
        "cortex-a76": "unavailable",
        "neoverse-n1": "pass",
    }
    assert "that machine has sha3" in cells["cortex-a76"]["reason"]


@pytest.mark.engine
def test_what_fails_on_the_real_cpu_is_not_made_green_by_qemu(tmp_path):
    source = """
        #include <stdlib.h>
        int main(int count, char **words) {
            float x = 3;
            __asm__ volatile("rsqrtps %0, %0" : "+x"(x));
            return __builtin_fabs(x - 0.57735027) > atof(words[1]) ? 5 : atoi(words[2]);
        }
    """
    files = {"it": compile_c(source, tmp_path / "rsqrt")}
    scenarios = {
        "trusting": {"run": ["./it", "1e-6", "0"], "files": files},
        "known-only-under-qemu": {"run": ["./it", "1e-6", "4"], "files": files, "known": [{"exit_code": 4}]},
        "known": {"run": ["./it", "1e-6", "0"], "files": files, "known": [{"exit_code": 5}]},
        "sound": {"run": ["./it", "1e-3", "0"], "files": files},
    }
    outcome = run(write_project(tmp_path, scenarios, cpu="Nehalem"), "sandbox", "--mask", "auto")
    assert verdicts(outcome) == dict.fromkeys(scenarios, "fail") | {"known": "known", "sound": "pass"}
    assert {cell["mask"] for cell in outcome.cells} == {"native"}


@pytest.mark.engine
def test_a_test_that_failed_before_the_native_mask_gave_up_still_fails(tmp_path):
    def suite(condition):
        tests = f"import os\ndef test_a(): assert {condition}\ndef test_b(): open('/proc/self/mem', 'r+b')\n"
        return {"suite": {"runner": "pytest", "paths": ["test_it.py"]}, "files": {"test_it.py": tests}}

    scenarios = {"natively": suite("os.path.exists('/opt/qemu/qemu-x86_64')"), "sound": suite("os")}
    scenarios["child"] = shell("test -e /opt/qemu/qemu-x86_64 || sh -c 'kill -SEGV $$'; : 3<> /proc/self/mem")
    write_project(tmp_path, scenarios, {"py": {"pip": ["pytest"]}}, cpu="Nehalem")
    outcome = run(tmp_path, "sandbox", "--mask", "auto")
    assert verdicts(outcome) == {"natively": "fail", "sound": "pass", "child": "fail"}
    assert "test_a failed on the real CPU" in outcome.cell("natively")["reason"]


@pytest.mark.engine
def test_an_unavailable_cell_fails_the_run_unless_it_is_allowed(tmp_path):
    scenarios = {"passes": shell("true"), "fails": shell("false", only={"cpu": "host"})}
    write_project(tmp_path, scenarios, cpu=["host", RARE_CPU])

    def result(*arguments):
        outcome = run(tmp_path, "sandbox", *arguments)
        errors = ElementTree.parse(outcome.reports / "junit.xml").getroot().get("errors")
        return outcome.code, int(errors), (outcome.reports / "summary.md").read_text().count("As expected")

    assert result() == (1, 0, 0)
    assert result("--scenario=passes", "--out", "strict") == (3, 1, 0)
    assert result("--scenario=passes", "--out", "allowed", "--allow-unavailable") == (0, 0, 1)
    reports = [["strict"], ["strict", "--allow-unavailable"], ["allowed"]]
    assert [hwmatrix("report", *each, cwd=tmp_path).code for each in reports] == [3, 0, 0]
    assert run(tmp_path, "sandbox", "--failed", "--out", "strict", "--allow-unavailable").code == 0
    assert run(tmp_path, "sandbox", "--failed", "--out", "strict").code == 3

    plugin = [sys.executable, "-m", "pytest", "--hwmatrix", "--hwmatrix-engine=sandbox", "-k", "passes"]
    for flags, code in (([], 3), (["--hwmatrix-allow-unavailable"], 0)):
        assert subprocess.run([*plugin, *flags], cwd=tmp_path, timeout=300, check=False).returncode == code
