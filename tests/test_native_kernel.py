"""What the kernel says about the CPU under the native mask agrees with the model."""

import pytest
from support import compile_c, run, write_project

pytestmark = pytest.mark.engine

WITH_KEYS = "Haswell-noTSX,+pku"
QUESTIONS = r"""
    #define _GNU_SOURCE
    #include <cpuid.h>
    #include <errno.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <unistd.h>

    enum { ARCH_PRCTL = 158, PKEY_MPROTECT = 329, PKEY_ALLOC, PKEY_FREE, RSEQ = 334, MAP_SHADOW_STACK = 453 };
    static long word;

    static void show(const char *name, long result) {
        if (result < 0) printf("%s=%s\n", name, strerror(errno));
        else printf("%s=%ld\n", name, result);
    }

    static long ask(int request) {
        word = 12345;
        return syscall(ARCH_PRCTL, request, &word) ? -1 : word;
    }

    int main(void) {
        char *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), line[4096];
        show("pkey_alloc", syscall(PKEY_ALLOC, 0, 0));
        show("pkey_free", syscall(PKEY_FREE, 0));
        show("with key 0", syscall(PKEY_MPROTECT, page, 4096, PROT_READ, 0));
        show("with no key", syscall(PKEY_MPROTECT, page, 4096, PROT_READ | PROT_WRITE, -1));
        show("rseq", syscall(RSEQ, page, 32, 0, 0));
        show("map_shadow_stack", syscall(MAP_SHADOW_STACK, 0, 4096, 0));
        show("enable shadow stack", syscall(ARCH_PRCTL, 0x5001, 1));
        show("fault on cpuid", syscall(ARCH_PRCTL, 0x1012, 0));
        show("supported state", ask(0x1021));
        show("permitted state", ask(0x1022));
        show("to nowhere", syscall(ARCH_PRCTL, 0x1021, NULL));
        show("request tiles", syscall(ARCH_PRCTL, 0x1023, 18));
        show("tag bits", ask(0x4003));
        show("enable tags", syscall(ARCH_PRCTL, 0x4002, 6));
        show("has thread pointer", ask(0x1003) > 12345);

        unsigned a, b, c = 0, d;
        __get_cpuid_count(7, 0, &a, &b, &c, &d);
        FILE *cpuinfo = fopen("/proc/cpuinfo", "r");
        while (fgets(line, sizeof line, cpuinfo) && strncmp(line, "flags", 5)) continue;
        printf("pku=%d %d\n", c >> 3 & 1, !!strstr(line, " pku"));
        printf("ospke=%d %d\n", c >> 4 & 1, !!strstr(line, " ospke"));
    }
"""


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    scenario = {"run": ["./ask"], "files": {"ask": compile_c(QUESTIONS, folder / "ask")}}
    project = write_project(folder / "project", {"ask": scenario}, cpu=["Nehalem", WITH_KEYS])
    return run(project, "sandbox", "--mask", "native")


@pytest.mark.parametrize(("cpu", "state", "pku"), [("Nehalem", "3", "0 0"), (WITH_KEYS, "7", "1 1")])
def test_the_kernel_offers_only_what_the_model_has(outcome, cpu, state, pku):
    cell = outcome.cell("ask", cpu=cpu)
    assert (cell["verdict"], cell["mask"]) == ("pass", "native"), cell
    assert dict(line.split("=") for line in cell["output"].splitlines()) == {
        "pkey_alloc": "No space left on device",
        "pkey_free": "Invalid argument",
        "with key 0": "Invalid argument",
        "with no key": "0",
        "rseq": "Function not implemented",
        "map_shadow_stack": "Operation not supported",
        "enable shadow stack": "Operation not supported",
        "fault on cpuid": "No such device",
        "supported state": state,
        "permitted state": state,
        "to nowhere": "Bad address",
        "request tiles": "Operation not supported",
        "tag bits": "0",
        "enable tags": "No such device",
        "has thread pointer": "1",
        "pku": pku,
        "ospke": "0 0",
    }
