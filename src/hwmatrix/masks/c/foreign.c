/* Starts Arm programs, which the kernel would refuse, or hand to a binfmt handler of the host's.
 *
 * A seccomp filter stops each execve on its way in. If it names an Arm program, or a script that
 * leads to one, the kernel is given QEMU's path in its place. That only gets the arguments onto a
 * new stack: mask.c takes it from there, as for any other program.
 */
#include "supervisor.h"
#include "filter.h"

#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <unistd.h>

enum { RED_ZONE = 128, SHEBANG_BYTES = 256 };

bool trace_execve(void) { return INSTALL(LOAD(nr), WATCH(FOR_THE_MASK, execve), WATCH(FOR_THE_MASK, execveat)); }

/* The supervisor's path to what the thread calls `path`. */
static void translate(pid_t tid, const char *path, char own[PATH_MAX]) {
    if (strncmp(path, "/proc/self/", 11) == 0)
        snprintf(own, PATH_MAX, "/proc/%d/%s", tid, path + 11);
    else if (strncmp(path, "/dev/fd/", 8) == 0)
        snprintf(own, PATH_MAX, "/proc/%d/fd/%s", tid, path + 8);
    else
        snprintf(own, PATH_MAX, "/proc/%d/%s/%s", tid, path[0] == '/' ? "root" : "cwd", path);
}

static void prepend(struct program *program, const char *word) {
    memmove(program->words + 1, program->words, program->word_count++ * sizeof *program->words);
    snprintf(program->words[0], PATH_MAX, "%s", word);
}

/* Follows `#!` lines as the kernel does. Leaves program->path empty unless they end at an Arm program. */
static const char *resolve(pid_t tid, const char *path, struct program *program) {
    char own[PATH_MAX], head[SHEBANG_BYTES + 1] = {0};
    struct stat file;
    translate(tid, path, own);
    if (stat(own, &file) || !S_ISREG(file.st_mode) || access(own, X_OK)) return NULL;
    int fd = open(own, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, head, SHEBANG_BYTES) < 0) return "a program that it starts is not readable";

    Elf64_Ehdr header;
    memcpy(&header, head, sizeof header);
    if (memcmp(head, ELFMAG, SELFMAG) == 0 && header.e_machine == EM_AARCH64) {
        path_for_qemu(fd, program->path);
        return NULL;
    }
    close(fd);
    if (strncmp(head, "#!", 2) || program->word_count + 3 > MAX_WORDS) return NULL;

    char *end = head + strcspn(head, "\n");
    do *end-- = 0;
    while (*end == ' ' || *end == '\t');
    char *interpreter = head + 2 + strspn(head + 2, " \t"), *rest = interpreter + strcspn(interpreter, " \t");
    char *argument = rest + strspn(rest, " \t");
    if (!program->word_count) prepend(program, path);
    if (*argument) prepend(program, argument);
    *rest = 0;
    prepend(program, interpreter);
    return resolve(tid, interpreter, program);
}

const char *on_foreign_execve(struct task *task, const struct mask *mask) {
    struct user_regs_struct regs;
    if (ptrace(PTRACE_GETREGS, task->tid, 0, &regs)) return "its registers are out of reach";
    bool at = regs.orig_rax == SYS_execveat;
    unsigned long *path_register = at ? &regs.rsi : &regs.rdi;

    char given[PATH_MAX] = {0}, path[PATH_MAX + 32];
    struct memory memory = open_memory(task->tid);
    if (pread(memory.fd, given, sizeof given - 1, *path_register) < 0) given[0] = 0;
    if (at && given[0] != '/' && (int)regs.rdi != AT_FDCWD)
        snprintf(path, sizeof path, "/dev/fd/%d%s%s", (int)regs.rdi, given[0] ? "/" : "", given);
    else
        strcpy(path, given);

    free(task->foreign);
    task->foreign = calloc(1, sizeof *task->foreign);
    if (!task->foreign) abort();
    const char *problem = resolve(task->tid, path, task->foreign);
    if (task->foreign->path[0]) {
        uint64_t top = regs.rsp - RED_ZONE;
        *path_register = push_string(&memory, &top, mask->qemu);
        if (memory.failed || ptrace(PTRACE_SETREGS, task->tid, 0, &regs)) problem = "its memory is out of reach";
    } else { /* The kernel gives the right error. */
        free(task->foreign);
        task->foreign = NULL;
    }
    close(memory.fd);
    return problem;
}
