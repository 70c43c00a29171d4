"""CUDA states, Arm, older systems, a reporter's machine, and the same answer on every CPU."""

from pathlib import Path

import pytest
import yaml
from support import BARE, CHECKOUT, compile_c, make_wheel, python, run, shell, write_files, write_project

pytestmark = pytest.mark.engine

ASKS_CUDA = """
    import ctypes
    def ask(soname, function, argument):
        try:
            return getattr(ctypes.CDLL(soname), function)(argument)
        except OSError:
            return "absent"
    count = ctypes.pointer(ctypes.c_int())
    runtimes = ["libcudart.so." + version for version in ("11.0", "12", "13")]
    print(ask("libcuda.so.1", "cuInit", 0), *(ask(name, "cudaGetDeviceCount", count) for name in runtimes))
"""
CUDA_ANSWERS = {
    "none": "absent absent absent absent",
    "driver": "100 absent absent absent",
    "runtime@11": "absent 35 absent absent",
    "runtime@12": "absent absent 35 absent",
    "runtime@13": "absent absent absent 35",
    "driver+runtime@11": "100 100 absent absent",
    "driver+runtime@12": "100 absent 100 absent",
    "driver+runtime@13": "100 absent absent 100",
    "simulated": "0 0 0 0",
}


def test_cuda_states_give_their_codes(engine, tmp_path):
    scenario = python(ASKS_CUDA, env={"LD_LIBRARY_PATH": "/of/its/own"})
    outcome = run(write_project(tmp_path, {"ask": scenario}, cuda=[*CUDA_ANSWERS, "gpu"]), engine)
    *states, gpu = outcome.cells
    assert {cell["axes"]["cuda"]: cell["output"].strip() for cell in states} == CUDA_ANSWERS, outcome
    assert outcome.cell("ask", cuda="driver")["proof"]["cuda"] == {"libcuda.so.1 cuInit": 100}
    assert outcome.cell("ask", cuda="simulated")["proof"]["cuda"]["simulated"] is True
    assert gpu["verdict"] == ("pass" if list(Path("/dev").glob("nvidia[0-9]*")) else "unavailable")


def test_stand_ins_come_from_what_the_framework_imports(tmp_path):
    (tmp_path / "map").write_text("libcublas.so.12 { global: *; };")
    shared = ("-shared", "-fPIC")
    real = compile_c(
        "int cublasCreate_v2(void) { return 1; } int cublasDestroy_v2(void) { return 1; }",
        tmp_path / "real.so",
        *(*shared, "-Wl,-soname,libcublas.so.12", f"-Wl,--version-script={tmp_path / 'map'}"),
    )
    source = """
        int cublasCreate_v2(void), cublasDestroy_v2(void);
        int work(void) { return 100 * cublasCreate_v2() + cublasDestroy_v2(); }
    """
    make_wheel(tmp_path, "mine", {"libmine.so": compile_c(source, tmp_path / "libmine.so", *shared, real)})
    code = "import ctypes, site; print(ctypes.CDLL(site.getsitepackages()[0] + '/libmine.so').work())"
    errors = {"fine": {}, "fails": {"cublasCreate_v2": 7}, "typo": {"cublasCreate": 7}}
    scenarios = {name: python(code, frameworks=["mine"], cuda_errors=errors[name]) for name in errors}
    write_project(tmp_path, scenarios, {"mine": {"pip": "*.whl"}}, framework="mine", cuda="simulated")
    outcome = run(tmp_path, "sandbox")
    assert [outcome.cell(name)["output"] for name in ("fine", "fails")] == ["0\n", "700\n"], outcome
    assert "did you mean 'cublasCreate_v2'" in outcome.cell("typo")["reason"]


USES_ATOMICS = """
    #include <stdio.h>
    int main(int argc, char **argv) {
        static long cell;
        __asm__ volatile("mov x0, %0\\n.inst 0xf8e10001" :: "r"(&cell) : "x0", "x1", "memory");
        for (int i = 0; i < argc; i++) printf("[%s]", argv[i]);
    }
"""
ARM_WAYS = {
    "direct": ({"run": ["./lse", "a b"]}, "[./lse][a b]"),
    "ignored": (shell("env -i ./lse; true"), "[./lse]"),
    "shebangs": (
        shell("echo '#! ./lse  -x y ' > one; echo '#!./one' > two; chmod +x one two; ./two z"),
        "[./lse][-x y][./one][./two][z]",
    ),
    "thread": (
        python("""
            import os, threading, time
            threading.Thread(target=os.execv, args=("./lse", ["name"])).start()
            time.sleep(60)
        """),
        "[name]",
    ),
    "memfd": (
        python("""
            import ctypes, os
            fd = ctypes.CDLL(None).memfd_create(b"lse", 1)
            os.write(fd, open("lse", "rb").read())
            os.execve(fd, ["name"], {})
        """),
        "[name]",
    ),
}


@pytest.mark.parametrize("engine", ["sandbox", pytest.param("docker", marks=pytest.mark.slow)])
def test_the_mask_holds_on_arm(engine, tmp_path):
    program = compile_c(USES_ATOMICS, tmp_path / "lse", target="aarch64-linux-gnu.2.17")
    scenarios = {
        name: scenario | {"files": scenario.get("files", {}) | {"lse": program}}
        for name, (scenario, _) in ARM_WAYS.items()
    }
    scenarios["x86-program"] = shell("/opt/hwmatrix/probe-x86_64; true", axes=[])
    outcome = run(write_project(tmp_path, scenarios, cpu=["cortex-a72", "neoverse-n1"]), engine)
    for name, (_, printed) in ARM_WAYS.items():
        old, new = outcome.cell(name, cpu="cortex-a72"), outcome.cell(name, cpu="neoverse-n1")
        assert (old["verdict"], old["signal"]) == ("fail", "SIGILL"), old
        assert (new["verdict"], new["output"]) == ("pass", printed), new
    assert "atomics" in outcome.cell("direct", cpu="cortex-a72")["proof"]["cpu"]["traps"].split()
    assert outcome.cell("x86-program")["verdict"] == "error"


def test_a_package_with_no_arm_wheel_gives_the_line_that_excludes_it(tmp_path):
    frameworks = {"mx": {"pip": "mxnet-cu90==1.3.1", "no_deps": True}, **BARE}
    project = {"scenarios": {"s": shell("true", frameworks="*")}, "frameworks": frameworks}
    axes = {"framework": ["py", "mx"], "cpu": "cortex-a53"}
    cell = run(write_project(tmp_path, **project, **axes), "sandbox").cell("s", framework="mx")
    assert (cell["verdict"], "aarch64" in cell["reason"]) == ("error", True)
    exclude = yaml.safe_load(cell["reason"].splitlines()[-1])
    assert run(write_project(tmp_path, **project, **axes, exclude=exclude), "sandbox").code == 0


@pytest.mark.slow
def test_a_library_that_needs_a_newer_glibc_fails_on_older_systems(tmp_path):
    source = "unsigned arc4random(void); int work(void) { return arc4random(); }"
    library = compile_c(source, tmp_path / "libnew.so", "-shared", "-fPIC", target="x86_64-linux-gnu.2.36")
    glibcs = {
        "glibc-2.17": "2.17",
        "glibc-2.28": "2.28",
        "debian-11": "2.31",
        "debian-12": "2.36",
        "debian-13": "2.41",
    }
    script = "python -c 'import ctypes; ctypes.CDLL(\"./libnew.so\")' && ls | grep -q libnew"
    write_project(
        tmp_path, {"new": shell(script, files={"libnew.so": library})}, os=list(glibcs), cpu="Nehalem"
    )
    outcome = run(tmp_path, "sandbox")
    assert {cell["axes"]["os"]: cell["proof"].get("glibc") for cell in outcome.cells} == glibcs, outcome
    assert [cell["verdict"] for cell in outcome.cells] == ["fail", "fail", "fail", "pass", "pass"]
    assert "GLIBC_2.36' not found" in outcome.cell("new", os="debian-11")["output"]


def test_a_reporters_lscpu_is_a_cpu_value(avx_program, tmp_path):
    write_files(tmp_path, {"theirs.txt": CHECKOUT / "tests" / "machines" / "core-i5-560m.lscpu.txt"})
    write_project(tmp_path, {"avx": {"run": ["./avx"], "files": {"avx": avx_program}}}, cpu="theirs.txt")
    outcome = run(tmp_path, "sandbox")
    assert outcome.cell("avx")["signal"] == "SIGILL"
    assert "theirs.txt runs as Westmere" in outcome.stderr


def test_lzcnt_disagrees_between_ivybridge_and_haswell(tmp_path):
    source = """
        #include <stdio.h>
        int main(void) {
            unsigned zeros;
            __asm__ volatile("lzcnt %1, %0" : "=r"(zeros) : "r"(1));
            printf("leading zeros: %u\\n", zeros);
        }
    """
    files = {"lzcnt": compile_c(source, tmp_path / "lzcnt")}
    scenarios = {
        "exact": {"run": ["./lzcnt"], "files": files, "agree": True},
        "tolerant": {"run": ["./lzcnt"], "files": files, "agree": {"tolerance": 31}},
    }
    write_project(tmp_path, scenarios, cpu=["IvyBridge", "Haswell"])
    outcome = run(tmp_path, "sandbox")
    assert [cell["verdict"] for cell in outcome.cells] == ["fail", "pass", "pass", "pass"]
    reason = "IvyBridge disagrees with Haswell: 'leading zeros: 0' here, 'leading zeros: 31' there."
    assert outcome.cells[0]["reason"] == reason
    assert run(tmp_path, "sandbox", "--cell", outcome.cells[0]["id"]).cells[0]["reason"] == reason
