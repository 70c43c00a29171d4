/* Turns a program that the kernel has just loaded into `qemu -cpu MODEL -0 ARGV0 PROGRAM ARGS...`.
 *
 * The process is stopped before its first instruction. Its argument and environment arrays are
 * edited where they lie on its stack, and its entry point is overwritten with a call to execve.
 */
#include "supervisor.h"

#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/user.h>
#include <unistd.h>

#define LOGGED \
    "trace:target_mmap,trace:target_mprotect,trace:user_queue_signal,trace:user_handle_signal,trace:user_setup_*"

struct memory open_memory(pid_t tid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/mem", tid);
    return (struct memory){open(path, O_RDWR | O_CLOEXEC), false};
}

static void put(struct memory *memory, uint64_t address, const void *data, size_t size) {
    if (pwrite(memory->fd, data, size, address) != (ssize_t)size) memory->failed = true;
}

static uint64_t word_at(struct memory *memory, uint64_t address) {
    uint64_t word = 0;
    if (pread(memory->fd, &word, sizeof word, address) != sizeof word) memory->failed = true;
    return word;
}

uint64_t push_string(struct memory *memory, uint64_t *top, const char *text) {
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
                        const struct program *program) {
    uint64_t argc = word_at(memory, regs->rsp), argv = regs->rsp + 8, envp = argv + 8 * (argc + 1);
    uint64_t prefix[16 + MAX_WORDS], top = regs->rsp - sizeof prefix, *next = prefix;
#define ADD(text) (*next++ = push_string(memory, &top, text))
    ADD(mask->qemu), ADD("-cpu"), ADD(mask->cpu);
    if (mask->logs) ADD("-d"), ADD(quirk.page_size ? LOGGED ",trace:target_munmap" : LOGGED), ADD("-D"), ADD(QEMU_LOG);
    if (quirk.page_size) {
        char size[24];
        snprintf(size, sizeof size, "%lu", quirk.page_size);
        ADD("-p"), ADD(size);
    }
    ADD("-0");
    if (program->word_count || !argc)
        ADD(program->word_count ? program->words[0] : "");
    else
        *next++ = word_at(memory, argv);
    ADD(program->path);
    for (int i = 1; i < program->word_count; i++) ADD(program->words[i]);

    /* The prefix ends on the slot of the old argv[0], so the other arguments follow it. */
    size_t size = (next - prefix) * sizeof *prefix;
    uint64_t new_argv = argv + (argc ? 8 : 0) - size;
    put(memory, new_argv, prefix, size);
    drop_qemu_variables(memory, envp);

    /* mov eax, SYS_execve; syscall; hlt. If execve returns, hlt faults and the supervisor sees it. */
    static const unsigned char code[] = {0xb8, 59, 0, 0, 0, 0x0f, 0x05, 0xf4};
    put(memory, regs->rip, code, sizeof code);
    regs->rdi = prefix[0];
    regs->rsi = new_argv;
    regs->rdx = envp;
}

/* Finds a path by which QEMU can open the file, and takes over the descriptor. */
void path_for_qemu(int fd, char path[PATH_MAX]) {
    char link[64];
    struct stat opened, named;
    snprintf(link, sizeof link, "/proc/%d/fd/%d", getpid(), fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    if (fstat(fd, &opened) == 0 && stat(path, &named) == 0 && opened.st_dev == named.st_dev &&
        opened.st_ino == named.st_ino)
        close(fd);
    else /* A memfd or a deleted file: the descriptor stays open for the life of the cell. */
        strcpy(path, link);
}

static const char *locate_loaded_program(pid_t pid, struct program *program) {
    char link[64];
    snprintf(link, sizeof link, "/proc/%d/exe", pid);
    int fd = open(link, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return "it is not readable";

    unsigned char header[EI_NIDENT];
    if (read(fd, header, sizeof header) != sizeof header || header[EI_CLASS] != ELFCLASS64) {
        close(fd);
        return "it is a 32-bit program";
    }
    path_for_qemu(fd, program->path);
    return NULL;
}

const char *send_to_qemu(struct task *task, const struct mask *mask) {
    static struct program native;
    if (mask->foreign && !task->foreign) return "it is not built for the cell's architecture";
    const char *problem = task->foreign ? NULL : locate_loaded_program(task->tid, &native);
    if (problem) return problem;

    struct user_regs_struct regs;
    if (ptrace(PTRACE_GETREGS, task->tid, 0, &regs)) return "its registers are out of reach";
    struct memory memory = open_memory(task->tid);
    call_execve(&memory, &regs, mask, task->foreign ? task->foreign : &native);
    close(memory.fd);
    free(task->foreign);
    task->foreign = NULL;
    if (memory.failed || ptrace(PTRACE_SETREGS, task->tid, 0, &regs)) return "its memory is out of reach";
    task->entering_qemu = true;
    return NULL;
}
