/* Turns a program that the kernel has just loaded into `qemu -cpu MODEL -0 ARGV0 PROGRAM ARGS...`.
 *
 * The process is stopped before its first instruction. Its argument and environment arrays are
 * edited where they lie on its stack, and its entry point is overwritten with a call to execve.
 */
#include "supervisor.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/user.h>
#include <unistd.h>

/* The stopped process's memory. `failed` stays set, so that one check covers many accesses. */
struct memory {
    int fd;
    bool failed;
};

static void put(struct memory *memory, uint64_t address, const void *data, size_t size) {
    if (pwrite(memory->fd, data, size, address) != (ssize_t)size) memory->failed = true;
}

static uint64_t word_at(struct memory *memory, uint64_t address) {
    uint64_t word = 0;
    if (pread(memory->fd, &word, sizeof word, address) != sizeof word) memory->failed = true;
    return word;
}

static uint64_t push_string(struct memory *memory, uint64_t *top, const char *text) {
    *top -= strlen(text) + 1;
    put(memory, *top, text, strlen(text) + 1);
    return *top;
}

/* QEMU_* variables would reconfigure QEMU. */
static void drop_qemu_variables(struct memory *memory, uint64_t envp) {
    uint64_t kept = envp, entry;
    for (uint64_t slot = envp; (entry = word_at(memory, slot)); slot += 8) {
        uint64_t start = word_at(memory, entry);
        if (memcmp(&start, "QEMU_", 5) == 0) continue;
        if (kept != slot) put(memory, kept, &entry, 8);
        kept += 8;
    }
    put(memory, kept, &entry, 8);
}

static void call_execve(struct memory *memory, struct user_regs_struct *regs, const struct mask *mask,
                        const char *program) {
    uint64_t argc = word_at(memory, regs->rsp), argv = regs->rsp + 8, envp = argv + 8 * (argc + 1);
    uint64_t top = regs->rsp - 128;
    uint64_t prefix[] = {
        push_string(memory, &top, mask->qemu),
        push_string(memory, &top, "-cpu"),
        push_string(memory, &top, mask->cpu),
        push_string(memory, &top, "-0"),
        argc ? word_at(memory, argv) : push_string(memory, &top, ""),
        push_string(memory, &top, program),
    };
    /* The prefix ends on the slot of the old argv[0], so the other arguments follow it. */
    uint64_t new_argv = argv + (argc ? 8 : 0) - sizeof prefix;
    put(memory, new_argv, prefix, sizeof prefix);
    drop_qemu_variables(memory, envp);

    /* mov eax, SYS_execve; syscall; hlt. If execve returns, hlt faults and the supervisor sees it. */
    static const unsigned char code[] = {0xb8, 59, 0, 0, 0, 0x0f, 0x05, 0xf4};
    put(memory, regs->rip, code, sizeof code);
    regs->rdi = prefix[0];
    regs->rsi = new_argv;
    regs->rdx = envp;
}

/* Finds a path by which QEMU can open the program. Returns why it cannot, or NULL. */
static const char *locate_program(pid_t pid, char path[PATH_MAX]) {
    char link[64];
    snprintf(link, sizeof link, "/proc/%d/exe", pid);
    int fd = open(link, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return "it is not readable";

    unsigned char header[EI_NIDENT];
    if (read(fd, header, sizeof header) != sizeof header || header[EI_CLASS] != ELFCLASS64) {
        close(fd);
        return "it is a 32-bit program";
    }

    struct stat running, named;
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    if (fstat(fd, &running) == 0 && stat(path, &named) == 0 && running.st_dev == named.st_dev &&
        running.st_ino == named.st_ino)
        close(fd);
    else /* A memfd or a deleted file: the descriptor stays open for the life of the cell. */
        snprintf(path, PATH_MAX, "/proc/%d/fd/%d", getpid(), fd);
    return NULL;
}

/* Returns why the process cannot be masked, or NULL once it is on its way. */
const char *send_to_qemu(pid_t pid, const struct mask *mask) {
    char program[PATH_MAX], path[64];
    const char *problem = locate_program(pid, program);
    if (problem) return problem;

    struct user_regs_struct regs;
    if (ptrace(PTRACE_GETREGS, pid, 0, &regs)) return "its registers are out of reach";
    snprintf(path, sizeof path, "/proc/%d/mem", pid);
    struct memory memory = {open(path, O_RDWR | O_CLOEXEC), false};
    call_execve(&memory, &regs, mask, program);
    close(memory.fd);
    if (memory.failed || ptrace(PTRACE_SETREGS, pid, 0, &regs)) return "its memory is out of reach";
    return NULL;
}
