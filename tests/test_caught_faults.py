"""A fault that a process catches is a crash, unless the process carries on from it."""

import subprocess
from collections import Counter

import pytest
from reporting import call
from support import compile_c, run, shell, write_files, write_project

from hwmatrix.cell.recording import read_recording

pytestmark = pytest.mark.engine

PROGRAM = r"""
    #define _GNU_SOURCE
    #include <pthread.h>
    #include <semaphore.h>
    #include <setjmp.h>
    #include <signal.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <ucontext.h>
    #include <unistd.h>
    static const char *how;
    static sigjmp_buf back;
    static char own_stack[1 << 16];
    static int news[2];
    static sem_t never_posted;
    static volatile int faults, is_handling;
    static void *map_for_ever(void *unused) {
        for (;;) munmap(mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    }
    static void *exit_at_news(void *unused) {
        read(news[0], &unused, 1);
        _exit(strstr(how, "zero") ? 0 : 2);
    }
    static void *exit_during_handler(void *unused) {
        while (!is_handling) usleep(1000);
        usleep(200000);
        write(1, "caught\n", 7);
        _exit(2);
    }
    static void handle_other(int signal) { write(1, "other\n", 6); }
    static void handle(int signal, siginfo_t *info, void *context) {
        if (strstr(how, "again") && !faults++) siglongjmp(back, 1);
        is_handling = 1;
        while (strstr(how, "routine")) sigprocmask(SIG_BLOCK, &(sigset_t){0}, 0);
        if (strstr(how, "semaphore")) sem_wait(&never_posted);
        write(1, "caught\n", 7);
        if (strstr(how, "nested")) raise(SIGUSR1);
        if (strstr(how, "jump")) siglongjmp(back, 1);
    #ifdef __x86_64__
        ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 4;
    #else
        ((ucontext_t *)context)->uc_mcontext.pc += 4;
    #endif
        if (strstr(how, "return")) return;
        if (strstr(how, "kill")) kill(getpid(), SIGKILL);
        if (strstr(how, "raise")) raise(SIGHUP);
        if (strstr(how, "exec")) execl("/bin/true", "true", NULL);
        if (strstr(how, "thread")) for (write(news[1], "", 1);;) pause();
        _exit(strstr(how, "zero") ? 0 : 2);
    }
    __attribute__((noinline)) static void exit_from_deep_down(void) {
        char room[1 << 15];
        __asm__ volatile("" : : "r"(room));
        _exit(3);
    }
    __attribute__((noinline)) static void fault(void) {
        if (sigsetjmp(back, !strstr(how, "masked"))) return;
        if (strstr(how, "segv")) *(volatile int *)8 = 1;
        if (strstr(how, "term")) raise(SIGTERM);
    #ifdef __x86_64__
        __asm__ volatile("vpxor %xmm0, %xmm0, %xmm0");
    #else
        __asm__ volatile(".inst 0xb8210062"); /* ldadd w1, w2, [x3] */
    #endif
    }
    int main(int count, char **words) {
        char near_stack[sizeof own_stack];
        pthread_t thread;
        how = words[1];
        struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO};
        if (strstr(how, "nodefer")) action.sa_flags |= SA_NODEFER;
        if (strstr(how, "stack")) action.sa_flags |= SA_ONSTACK;
        sigaltstack(&(stack_t){strstr(how, "near") ? near_stack : own_stack, 0, sizeof own_stack}, 0);
        sigaction(SIGILL, &action, 0);
        sigaction(SIGSEGV, &action, 0);
        sigaction(SIGTERM, &action, 0);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle_other, .sa_flags = SA_ONSTACK}, 0);
        pipe(news);
        if (strstr(how, "thread")) pthread_create(&thread, 0, exit_at_news, 0);
        sem_init(&never_posted, 0, 0);
        if (strstr(how, "watched")) pthread_create(&thread, 0, exit_during_handler, 0);
        for (int i = 0; strstr(how, "busy") && i < 3; i++) pthread_create(&thread, 0, map_for_ever, 0);
        fault();
        if (strstr(how, "again")) fault();
        if (strstr(how, "deep")) exit_from_deep_down();
        if (strstr(how, "thread")) write(news[1], "", 1);
        while (strstr(how, "thread")) continue;
        _exit(3);
    }
"""
CRASHES = {
    "exit": "SIGILL",
    "nodefer": "SIGILL",
    "stack": "SIGILL",
    "near-stack": "SIGILL",
    "kill": "SIGILL",
    "raise": "SIGILL",
    "exec": "SIGILL",
    "nested": "SIGILL",
    "thread": "SIGILL",
    "watched-semaphore": "SIGILL",
    "again": "SIGILL",
    "thread-again": "SIGILL",
    "busy": "SIGILL",
    "segv": "SIGSEGV",
}
SOUND = [
    "zero",
    "zero-thread",
    "jump",
    "jump-masked",
    "jump-nodefer",
    "jump-stack",
    "jump-near-stack",
    "jump-nested",
    "jump-thread",
    "jump-segv",
    "return",
    "return-stack",
    "return-near-stack",
    "return-deep",
    "return-thread",
    "return-busy",
    "watched-semaphore-again",
    "watched-routine",
    "watched-routine-busy",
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
    program = compile_c(PROGRAM, tmp_path / "program", "-pthread", target=f"{target}-linux-gnu.2.17")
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


# Each child's handler makes one system call after another, so the supervisor is often in the middle of
# looking at it when the child's other thread ends the process.
HURRIED = r"""
    #include <pthread.h>
    #include <signal.h>
    #include <stdlib.h>
    #include <sys/wait.h>
    #include <unistd.h>
    static volatile int calls;
    static void handle(int signal) {
        for (;; calls++) getppid();
    }
    static void *exit_soon(void *delay) {
        while (!calls) usleep(100);
        usleep((long)delay);
        _exit(2);
    }
    int main(int count, char **words) {
        pthread_t thread;
        signal(SIGSEGV, handle);
        for (long child = 0; child < atoi(words[1]); child++) {
            if (!fork()) {
                pthread_create(&thread, 0, exit_soon, (void *)child);
                *(volatile int *)8 = 1;
            }
            wait(0);
        }
    }
"""
CHILDREN = 300


@pytest.mark.parametrize(
    ("cpu", "mask", "target"),
    [
        ("host", "qemu", "x86_64"),
        ("Nehalem", "qemu", "x86_64"),
        ("Nehalem", "native", "x86_64"),
        ("cortex-a72", "qemu", "aarch64"),
    ],
)
def test_a_caught_fault_is_recorded_at_whichever_moment_another_thread_exits(
    tmp_path, monkeypatch, cpu, mask, target
):
    recordings = []

    def read_and_keep(*arguments):
        recordings.append(read_recording(*arguments))
        return recordings[-1]

    monkeypatch.setattr("hwmatrix.cell.supervision.read_recording", read_and_keep)
    program = compile_c(HURRIED, tmp_path / "program", "-pthread", target=f"{target}-linux-gnu.2.17")
    scenario = shell(f"./program {CHILDREN}", files={"program": program})
    write_project(tmp_path, {"s": scenario}, {"py": {"files": "program.c"}}, cpu=cpu)
    outcome = call(tmp_path, "run", "--engine", "sandbox", "--no-cache", "--mask", mask)

    assert outcome.cell("s")["verdict"] == "fail", outcome
    deaths = next(each.observation.deaths for each in recordings if each.observation.deaths)
    assert Counter((death.signal, death.was_caught) for death in deaths) == {("SIGSEGV", True): CHILDREN}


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
