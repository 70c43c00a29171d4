"""A fault that a process catches is a crash, unless the process carries on from it."""

import subprocess

import pytest
from support import compile_c, run, shell, write_files, write_project

pytestmark = pytest.mark.engine

PROGRAM = r"""
    #define _GNU_SOURCE
    #include <setjmp.h>
    #include <signal.h>
    #include <stdlib.h>
    #include <string.h>
    #include <ucontext.h>
    #include <unistd.h>
    static const char *how;
    static sigjmp_buf back;
    static char own_stack[1 << 16];
    static void handle(int signal, siginfo_t *info, void *context) {
        write(1, "caught\n", 7);
        if (strstr(how, "jump")) siglongjmp(back, 1);
    #ifdef __x86_64__
        ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 4;
    #else
        ((ucontext_t *)context)->uc_mcontext.pc += 4;
    #endif
        if (strstr(how, "return")) return;
        if (strstr(how, "kill")) kill(getpid(), SIGKILL);
        _exit(strstr(how, "zero") ? 0 : 2);
    }
    int main(int count, char **words) {
        how = words[1];
        struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO};
        if (strstr(how, "nodefer")) action.sa_flags |= SA_NODEFER;
        if (strstr(how, "stack")) action.sa_flags |= SA_ONSTACK;
        sigaltstack(&(stack_t){own_stack, 0, sizeof own_stack}, 0);
        sigaction(SIGILL, &action, 0);
        sigaction(SIGSEGV, &action, 0);
        sigaction(SIGTERM, &action, 0);
        if (sigsetjmp(back, !strstr(how, "masked"))) return 3;
        if (strstr(how, "segv")) *(volatile int *)8 = 1;
        if (strstr(how, "term")) raise(SIGTERM);
    #ifdef __x86_64__
        __asm__ volatile("vpxor %xmm0, %xmm0, %xmm0");
    #else
        __asm__ volatile(".inst 0xb8210062"); /* ldadd w1, w2, [x3] */
    #endif
        return 3;
    }
"""
CRASHES = {
    "exit": "SIGILL",
    "nodefer": "SIGILL",
    "stack": "SIGILL",
    "kill": "SIGILL",
    "segv": "SIGSEGV",
}
SOUND = [
    "zero",
    "jump",
    "jump-masked",
    "jump-nodefer",
    "jump-stack",
    "jump-segv",
    "return",
    "return-stack",
    "term",
]


@pytest.mark.parametrize(
    ("cpu", "mask", "target", "feature"),
    [
        ("Nehalem", "qemu", "x86_64", "avx"),
        ("Nehalem", "native", "x86_64", "avx"),
        ("cortex-a72", "qemu", "aarch64", "atomics"),
    ],
)
def test_a_child_that_exits_from_its_handler_crashed_and_one_that_carries_on_did_not(
    tmp_path, cpu, mask, target, feature
):
    program = compile_c(PROGRAM, tmp_path / "program", target=f"{target}-linux-gnu.2.17")
    scenarios = {
        how: shell(f"./program {how}; true", files={"program": program}, expect={"output": "caught"})
        for how in (*CRASHES, *SOUND)
    }
    folder = write_project(tmp_path, scenarios, {"py": {"files": "program.c"}}, cpu=cpu)
    outcome = run(folder, "sandbox", "--mask", mask)

    seen = {cell["scenario"]: (cell["verdict"], cell["signal"]) for cell in outcome.cells}
    expected = {how: ("fail", signal) for how, signal in CRASHES.items()}
    assert seen == expected | dict.fromkeys(SOUND, ("pass", None)), outcome
    assert outcome.cell("exit")["diagnosis"]["feature"] == feature


GO = {
    "go.mod": "module child\n\ngo 1.18\n",
    "main.go": 'package main\n\nfunc avx()\n\nfunc main() { avx(); println("ran") }\n',
    "avx_amd64.s": "TEXT ·avx(SB), 4, $0\n\tVPXOR X0, X0, X0\n\tRET\n",
}


@pytest.mark.parametrize("mask", ["qemu", "auto"])
def test_a_go_child_that_lacks_an_instruction_fails_the_cell_though_its_parent_ignores_it(
    tmp_path, go_child, mask
):
    scenario = shell("./child || true", files={"child": go_child})
    outcome = run(
        write_project(tmp_path, {"go": scenario}, cpu=["Nehalem", "SandyBridge"]), "sandbox", "--mask", mask
    )

    old, new = outcome.cell("go", cpu="Nehalem"), outcome.cell("go", cpu="SandyBridge")
    assert (old["verdict"], old["signal"], old["diagnosis"]["feature"]) == ("fail", "SIGILL", "avx"), outcome
    assert new["verdict"] == "pass", outcome


@pytest.fixture(scope="module")
def go_child(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("go"), GO)
    subprocess.run(["go", "build", "-buildvcs=false", "-o", "child"], cwd=folder, check=True, timeout=600)
    return folder / "child"
