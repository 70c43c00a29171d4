"""A crash of QEMU itself is an error, and a guest's own crash is not. Both are real here."""

import pytest
from support import compile_c, run, shell, write_project

pytestmark = pytest.mark.engine

# A guest shares QEMU's address space, and QEMU hides its own part in /proc/self/maps alone.
CRASHES = r"""
    #define _GNU_SOURCE
    #include <pthread.h>
    #include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    static unsigned long start, end;
    static void find(const char *mode, const char *name) {
        char line[999];
        sprintf(line, "/proc/self/task/%d/maps", getpid());
        FILE *maps = fopen(line, "r");
        while (fgets(line, sizeof line, maps) && !(strstr(line, mode) && strstr(line, name))) continue;
        sscanf(line, "%lx-%lx", &start, &end);
    }

    static pthread_barrier_t together;
    static void *fault(void *nowhere) {
        pthread_barrier_wait(&together);
        return *(void *volatile *)nowhere;
    }
    static int recurse(volatile char *above) {
        volatile char own[999] = {*above};
        return recurse(own) + own[1];
    }

    #define ON(word) if (strcmp(argv[1], word) == 0)
    int main(int argc, char **argv) {
        ON("qemu-loses-its-code") {
            find("r-xp", "/qemu-");
            munmap((void *)start, end - start);
        }
        ON("qemu-takes-a-fault-for-its-own") {
            siginfo_t info = {.si_signo = SIGSEGV, .si_code = SEGV_MAPERR};
            syscall(SYS_rt_tgsigqueueinfo, getpid(), getpid(), SIGSEGV, &info);
        }
        ON("qemu-aborts") for (int turn = 0; turn < 20; turn++) { /* Spoils its heap's top chunk. */
            find("rw-p", "[heap]");
            for (unsigned long *size = (unsigned long *)end - 1; size > (unsigned long *)start; size -= 2)
                if (*size == end - (unsigned long)(size - 1) + 1) *size = -1;
            for (int n = 0; n < 999; n++) mmap(0, 4096, n & 1, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        }
        ON("guest-aborts") abort();
        ON("guest-is-killed") raise(SIGSEGV);
        ON("guest-overflows-its-stack") return recurse("");
        ON("guest-faults-in-four-threads") {
            pthread_t thread;
            pthread_barrier_init(&together, 0, 4);
            for (int n = 0; n < 3; n++) pthread_create(&thread, 0, fault, 0);
            fault(0);
        }
    }
"""
OF_QEMU = ["qemu-loses-its-code", "qemu-takes-a-fault-for-its-own", "qemu-aborts"]
OF_THE_GUEST = [
    "guest-aborts",
    "guest-is-killed",
    "guest-overflows-its-stack",
    "guest-faults-in-four-threads",
]


@pytest.fixture(scope="module")
def outcome(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashes")
    keys = {
        "files": {"crash": compile_c(CRASHES, folder / "crash", "-w")},
        "known": {"signal": ["SIGSEGV", "SIGABRT"]},
    }
    scenarios = {how: shell(f"./crash {how} 2>/dev/null; true", **keys) for how in OF_QEMU + OF_THE_GUEST}
    scenarios["guest-faults-in-four-threads"]["repeat"] = 5
    scenarios["aloud"] = {"run": ["./crash", "qemu-takes-a-fault-for-its-own"], **keys}
    return run(write_project(folder, scenarios, cpu="Nehalem"), engine, "--mask", "qemu")


@pytest.mark.parametrize("how", OF_QEMU)
def test_a_crash_of_qemu_is_an_error_though_nothing_tells_of_it(outcome, how):
    cell = outcome.cell(how)
    assert (cell["verdict"], cell["reason"]) == (
        "error",
        "QEMU itself crashed while it ran /cell/scenario/crash",
    )


def test_qemus_message_is_given_where_there_is_one(outcome):
    assert outcome.cell("aloud")["reason"].startswith("QEMU itself crashed: QEMU internal SIGSEGV")


@pytest.mark.parametrize("how", OF_THE_GUEST)
def test_a_guests_own_crash_is_the_known_one(outcome, how):
    assert outcome.cell(how)["verdict"] == "known", outcome.cell(how)
