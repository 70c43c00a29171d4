"""The CPU mask holds however a process is started. Both masks, both engines, tiny programs."""

import subprocess
from pathlib import Path

import pytest
from support import CHECKOUT, compile_c, link_cache, python, run, shell, write_project

from hwmatrix.base.progress import Progress
from hwmatrix.base.workspace import Workspace
from hwmatrix.cell.proof import prove_cpu
from hwmatrix.errors import CellError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.probe import read_probe
from hwmatrix.isa.x86_64.features import X86_FEATURES
from hwmatrix.layers.store import LayerStore
from hwmatrix.masks.qemu import corrected_qemu_layer
from hwmatrix.masks.registry import NATIVE, QEMU

pytestmark = pytest.mark.engine

HELPERS = CHECKOUT / "src" / "hwmatrix" / "masks" / "c" / "bin"
JAVA_PARENT = """
    public class Parent {
        public static void main(String[] args) throws Exception {
            new ProcessBuilder("./avx").inheritIO().start().waitFor();
        }
    }
"""

# Each of these starts ./avx, and most of them hide its exit status.
WAYS_TO_START = {
    "direct": {"run": ["./avx"]},
    "shell": shell("./avx; exit $?"),
    "status-ignored": shell("./avx 2>/dev/null | cat; true"),
    "empty-environment": {"run": ["env", "-i", "./avx"]},
    "qemu-variables": shell("QEMU_CPU=max QEMU_STRACE=1 QEMU_VERSION=1 ./avx"),
    "shebang": shell("printf '#!%s/avx\\n' $PWD > script; chmod +x script; ./script"),
    "loader": {"run": ["/lib64/ld-linux-x86-64.so.2", "./avx"]},
    "many-arguments": shell("./avx $(seq 30000)"),
    "subprocess": python("import subprocess; subprocess.run(['./avx'], env={})"),
    "thread-exec": python("""
        import os, threading, time
        threading.Thread(target=os.execv, args=("./avx", ["avx"])).start()
        time.sleep(60)
    """),
    "spawned-worker": python("""
        import multiprocessing, os
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=os.system, args=("./avx",))
            worker.start()
            worker.join()
    """),
    "memfd": python("""
        import ctypes, os
        fd = ctypes.CDLL(None).memfd_create(b"avx", 1)
        os.write(fd, open("avx", "rb").read())
        os.execve(fd, ["avx"], {})
    """),
    "deleted-file": python("""
        import os
        fd = os.open("avx", os.O_RDONLY)
        os.unlink("avx")
        os.execve(fd, ["avx"], {})
    """),
    "jvm-child": {"frameworks": ["jvm"], "run": "Parent.java", "files": {"Parent.java": JAVA_PARENT}},
}

HANDLES_SIGILL = """
    #include <signal.h>
    #include <unistd.h>
    static void fall_back(int number) { _exit(write(1, "fell back\\n", 10) != 10); }
    int main(void) {
        signal(SIGILL, fall_back);
        __asm__ volatile("vpxor %xmm0, %xmm0, %xmm0");
    }
"""
EXITS_AS_32_BIT = 'void _start(void) { __asm__ volatile("int $0x80" :: "a"(1), "b"(0)); }'


@pytest.fixture(scope="module", params=["qemu", "native"])
def mask(request):
    return request.param


@pytest.fixture(scope="module")
def outcome(engine, mask, avx_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mask")
    probe = compile_c(HANDLES_SIGILL, folder / "probe")
    old = compile_c(EXITS_AS_32_BIT, folder / "old", "-nostdlib", target="x86-linux-none")
    on_nehalem = {"only": {"cpu": "Nehalem"}}
    scenarios = WAYS_TO_START | {
        "cpuinfo": shell("grep -m1 ^flags /proc/cpuinfo"),
        "handled": {"run": ["./probe"], "files": {"probe": probe}, **on_nehalem},
        "execute-only": shell("chmod 111 avx; ./avx; true", **on_nehalem),
        "32-bit": shell("./old || exit 9", files={"old": old}, **on_nehalem),
        "daemon": shell("setsid sleep 987.654 & echo started", timeout=60, **on_nehalem),
        "arguments": shell("exec bash -c 'exec -a chosen bash -c \"echo \\$0\"'", **on_nehalem),
        "stop": shell(
            "sh -c 'sleep 1; echo woke' & kill -STOP $!; sleep 3; echo continuing; kill -CONT $!; wait",
            **on_nehalem,
        ),
    }
    for name, scenario in scenarios.items():
        scenarios[name] = scenario | {"files": scenario.get("files", {}) | {"avx": avx_program}}
    write_project(folder, scenarios, framework=["py", "jvm"], cpu=["Nehalem", "SandyBridge"], jdk=8)
    return run(folder, engine, "--mask", mask)


@pytest.mark.parametrize("way", WAYS_TO_START)
def test_avx_is_caught_on_nehalem_and_runs_on_sandybridge(outcome, way):
    masked, control = outcome.cell(way, cpu="Nehalem"), outcome.cell(way, cpu="SandyBridge")
    assert (masked["verdict"], masked["signal"]) == ("fail", "SIGILL"), masked
    assert "AVX ran" not in masked["output"]
    assert control["verdict"] == "pass", control
    assert "AVX ran" in control["output"]


def test_qemu_variables_do_not_reach_qemu(outcome):
    assert outcome.cell("qemu-variables", cpu="SandyBridge")["output"] == "AVX ran\n"


def test_cpuinfo_is_the_models(outcome):
    assert "avx" not in outcome.cell("cpuinfo", cpu="Nehalem")["output"].split()
    flags = outcome.cell("cpuinfo", cpu="SandyBridge")["output"].split()
    assert "avx" in flags
    assert "avx2" not in flags


def test_every_cell_carries_its_proof(outcome, mask):
    for cell in outcome.cells:
        cpu = cell["proof"]["cpu"]
        assert (cell["mask"], cpu["emulated"]) == (mask, mask == "qemu"), cell
        assert ("avx" in cpu["cpuid"].split()) == (cell["axes"]["cpu"] == "SandyBridge")
        assert ("avx" in cpu["traps"].split()) == (cell["axes"]["cpu"] == "Nehalem")
        assert cell["proof"].get("python", "3.11.").startswith("3.11.")
        assert cell["proof"].get("jdk", "8.").startswith("8.")


def test_a_handled_sigill_is_a_normal_probe(outcome):
    assert (outcome.cell("handled")["verdict"], outcome.cell("handled")["output"]) == ("pass", "fell back\n")


def test_an_execute_only_program_is_an_error_and_does_not_run(outcome):
    cell = outcome.cell("execute-only")
    assert cell["verdict"] == "error"
    assert "not readable" in cell["reason"]
    assert "AVX ran" not in cell["output"]


def test_a_32_bit_program_does_not_run(outcome):
    cell = outcome.cell("32-bit")
    try:
        subprocess.run([outcome.reports.parent / "old"], check=True, timeout=10)
    except OSError:  # This kernel refuses it by itself.
        assert cell["exit_code"] == 9
    else:
        assert cell["verdict"] == "error"
        assert "32-bit" in cell["reason"]


def test_a_daemon_does_not_keep_the_cell_alive(outcome):
    assert outcome.cell("daemon")["verdict"] == "pass"


def test_argv0_survives(outcome):
    assert outcome.cell("arguments")["output"] == "chosen\n"


def test_sigstop_holds_until_sigcont(outcome):
    assert outcome.cell("stop")["output"] == "continuing\nwoke\n"


def test_a_mask_with_the_wrong_model_makes_the_cell_an_error(common_layers, engine, tmp_path):
    """A helpers layer whose supervisor is wrapped, so that QEMU is given another model, or left out."""
    cache = link_cache(tmp_path / "cache", copy="helpers-*")
    write_project(tmp_path, {"quiet": shell("true")}, cpu=["Nehalem", "Haswell"])
    # The engine passes its trial cell now, since that cell has no shell for the wrapper.
    assert run(tmp_path, engine, "--mask", "qemu", env={"HWMATRIX_CACHE": str(cache)}).code == 0
    wrapper = """#!/bin/bash
        case $4 in Nehalem*) set -- -q "$2" -c max "${@:5}" ;; *) shift 4 ;; esac
        exec /opt/hwmatrix/real "$@"
    """
    for supervisor in cache.glob("layers/helpers-*/files/supervisor"):
        supervisor.rename(supervisor.with_name("real"))
        supervisor.write_text(wrapper)
        supervisor.chmod(0o755)
    broken = run(tmp_path, engine, "--mask", "qemu", env={"HWMATRIX_CACHE": str(cache)})
    assert (broken.code, [cell["verdict"] for cell in broken.cells]) == (3, ["error", "error"])
    assert "mask does not hold for Nehalem: CPUID has" in broken.cells[0]["reason"]
    assert "outside QEMU" in broken.cells[1]["reason"]


@pytest.mark.parametrize("content", [b"", "/bin/true"], ids=["empty", "does nothing"])
def test_a_broken_qemu_makes_the_cell_an_error(common_layers, engine, content, tmp_path):
    cache = link_cache(tmp_path / "cache", copy="qemu-*")
    for qemu in cache.glob("layers/qemu-*/files/qemu-x86_64"):
        qemu.write_bytes(content and Path(content).read_bytes())
    write_project(tmp_path, {"quiet": shell("true")}, cpu="Nehalem")
    broken = run(tmp_path, engine, "--mask", "qemu", env={"HWMATRIX_CACHE": str(cache)})
    assert (broken.code, broken.cell("quiet")["verdict"]) == (3, "error")
    assert "proof failed" in broken.cell("quiet")["reason"]


def test_the_hosts_own_probe_proves_no_mask():
    text = subprocess.run([HELPERS / "probe-x86_64"], capture_output=True, text=True, timeout=10).stdout
    with pytest.raises(CellError, match=r"outside QEMU.*CPUID has.*/proc/cpuinfo has.*no trap on"):
        prove_cpu(QEMU, parse_cpu("qemu64"), text)


def test_the_hosts_own_probe_does_not_prove_the_native_mask():
    text = subprocess.run([HELPERS / "probe-x86_64"], capture_output=True, text=True, timeout=10).stdout
    with pytest.raises(CellError, match=r"outside the native mask.*CPUID has.*no trap on"):
        prove_cpu(NATIVE, parse_cpu("qemu64"), text)


def test_switching_any_feature_gives_what_the_table_predicts():
    with Workspace() as workspace:
        qemu = corrected_qemu_layer(LayerStore(workspace, Progress())).files / "qemu-x86_64"
    switchable = [name for name in X86_FEATURES[X86_FEATURES.index("pni") :] if name not in ("lm", "syscall")]
    for name in [f"Haswell,-{feature}" for feature in switchable] + [f"Nehalem,+{f}" for f in switchable]:
        cpu = parse_cpu(name)
        command = [qemu, "-cpu", cpu.qemu_argument, HELPERS / "probe-x86_64"]
        seen = read_probe(subprocess.run(command, capture_output=True, text=True, timeout=20).stdout)
        assert seen.runs <= cpu.features, name
        assert seen.features == cpu.features - cpu.missing, name
