"""What Debian's QEMU runs on too many models is a real SIGILL in a cell, at that very instruction."""

import subprocess

import pytest
from support import CHECKOUT, compile_c, run, write_project

from hwmatrix.base.progress import Progress
from hwmatrix.base.workspace import Workspace
from hwmatrix.cell.proof import prove_cpu
from hwmatrix.errors import CellError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.layers.fetch.debian import qemu_layer
from hwmatrix.layers.store import LayerStore
from hwmatrix.masks.qemu_decoder import corrected
from hwmatrix.masks.registry import QEMU

pytestmark = pytest.mark.engine

LIBRARY = """
    #include <setjmp.h>
    #include <signal.h>

    void broadcast(void) { __asm__ volatile("vbroadcastsd %xmm0, %ymm0"); }
    void shift(void) { __asm__ volatile("shlx %%eax, %%eax, %%eax" ::: "rax"); }
    void prefetch(void) { __asm__ volatile(".byte 0x0f, 0x0d, 0x17"); }

    static sigjmp_buf back;
    static void go_back(int number) { siglongjmp(back, number); }
    static int signal_of(void (*function)(void), int expected) {
        void (*before)(int) = signal(expected, go_back);
        int number = sigsetjmp(back, 1);
        if (!number) function();
        signal(expected, before);
        return number;
    }
    static void fault_first(void) { __asm__ volatile("movl $0, 0; vbroadcastsd %xmm0, %ymm0"); }
    int probe(void) { return signal_of(broadcast, SIGILL); }
    int behind_a_fault(void) { return signal_of(fault_first, SIGSEGV); }
"""
TESTS = """
    import ctypes, os, threading
    library = ctypes.CDLL("tests/libgaps.so")

    def test_probe():
        assert library.probe() == 4
    def test_behind_a_fault():
        assert library.behind_a_fault() == 11
    def test_broadcast():
        library.broadcast()
    def test_shift_in_a_thread():
        thread = threading.Thread(target=library.shift)
        thread.start()
        thread.join()
    def test_prefetch_in_a_child():
        if not os.fork():
            library.prefetch()
            os._exit(0)
        os.wait()
    def test_after():
        pass
"""
COUNTS = """
    #include <stdio.h>
    int main(void) {
        unsigned leading, trailing = 7;
        __asm__("lzcnt %1, %0" : "=r"(leading) : "r"(1));
        __asm__("tzcnt %1, %0" : "+r"(trailing) : "r"(0));
        printf("%u %u", leading, trailing);
    }
"""
PROBE = CHECKOUT / "src" / "hwmatrix" / "masks" / "c" / "bin" / "probe-x86_64"


@pytest.fixture(scope="module")
def debians_qemu():
    with Workspace() as workspace:
        return qemu_layer(LayerStore(workspace, Progress())).files / "qemu-x86_64"


def output_of(qemu, model, program):
    command = [qemu, "-cpu", parse_cpu(model).qemu_argument, program]
    return subprocess.check_output(command, text=True, timeout=60)


def test_each_gap_fails_the_test_that_ran_it_and_no_other(tmp_path):
    library = compile_c(LIBRARY, tmp_path / "libgaps.so", "-shared", "-fPIC")
    scenario = {
        "suite": {"runner": "pytest", "paths": ["tests"]},
        "files": {"tests/test_it.py": TESTS, "tests/libgaps.so": library},
        "known": {"signal": "SIGILL", "tests": ["*::test_broadcast", "*::test_shift_in_a_thread"]},
    }
    write_project(tmp_path, {"s": scenario}, {"py": {"pip": ["pytest"]}}, cpu="IvyBridge,+bmi1")
    cell = run(tmp_path, "sandbox", "--mask", "qemu").cell("s")
    assert (cell["verdict"], cell["mask"]) == ("fail", "qemu"), cell
    found = [test["diagnosis"] for test in cell["tests"]]
    assert [each and (each["instruction"], each["feature"], each["library"]) for each in found] == [
        None,
        None,
        ("vbroadcastsd ymm0, xmm0", "avx2", "libgaps.so"),
        ("shlx eax, eax, eax", "bmi2", "libgaps.so"),
        None,
        None,
    ], cell
    assert "`prefetchwt1 [rdi]` needs prefetchwt1" in cell["reason"]  # No known entry covers the child.
    assert "test_prefetch_in_a_child" in cell["reason"]


def test_lzcnt_follows_abm_and_tzcnt_follows_bmi1(debians_qemu, tmp_path):
    """Without them they are BSR and BSF, and BSF of zero leaves its destination alone."""
    program, qemu = compile_c(COUNTS, tmp_path / "counts"), tmp_path / "qemu"
    qemu.write_bytes(corrected(debians_qemu.read_bytes()))
    qemu.chmod(0o755)
    expected = {"Nehalem": "0 7", "phenom": "31 7", "Nehalem,+bmi1": "0 32", "Nehalem,+abm,+bmi1": "31 32"}
    assert {model: output_of(qemu, model, program) for model in expected} == expected


@pytest.mark.parametrize("model", ["x86-64-v1", "SandyBridge", "Haswell"])
def test_a_qemu_that_is_not_corrected_fails_the_proof(debians_qemu, model):
    with pytest.raises(CellError, match=r"no trap on instructions of .*prefetchwt1"):
        prove_cpu(QEMU, parse_cpu(model), output_of(debians_qemu, model, PROBE))


def test_a_qemu_with_another_decoder_is_refused(debians_qemu):
    for content in (b"", debians_qemu.with_name("qemu-aarch64").read_bytes()):
        with pytest.raises(CellError, match=r"cannot find .* in this release of QEMU"):
            corrected(content)


def test_qemu_does_not_offer_3dnow_without_its_extensions():
    assert QEMU.refusal(parse_cpu("phenom")) is None
    assert "it runs 3dnowext too" in QEMU.refusal(parse_cpu("phenom,-3dnowext"))
