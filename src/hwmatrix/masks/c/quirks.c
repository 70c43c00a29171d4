/* The supervisor's part in the quirks: one core, refused system calls, and a watch on larger pages. */
#include "run.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

struct quirk quirk = {.core = -1};

/* Linux 5.1 began to number its new calls from here, on every architecture. */
enum { FIRST_NEW_CALL = 424, CODE_SEGMENT_64 = 0x33 };
/* What tells these filters' stops from those of a mask. */
enum { FOR_A_QUIRK = 0x100 };
/* QEMU is told that it has opened its log under this number. A real descriptor would be within the program's
 * reach, and once that had reused the number, the log would go into one of its files. */
enum { PAGE_LOG_DESCRIPTOR = 1 << 30 };

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define IF(test, value, skip_if_not) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, skip_if_not)
#define STOP RETURN(SECCOMP_RET_TRACE | FOR_A_QUIRK)
#define ONLY_64_BIT \
    LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0), RETURN(SECCOMP_RET_ALLOW), LOAD(nr)
#define WATCH(call) IF(BPF_JEQ, SYS_##call, 1), STOP
#define WATCH_IF(call, argument, value) \
    IF(BPF_JEQ, SYS_##call, 4), LOAD(args[argument]), IF(BPF_JEQ, value, 1), STOP, LOAD(nr)
#define INSTALL(...)                                                              \
    ({                                                                            \
        struct sock_filter filter[] = {__VA_ARGS__, RETURN(SECCOMP_RET_ALLOW)};   \
        install(&(struct sock_fprog){sizeof filter / sizeof *filter, filter});    \
    })

static bool install(const struct sock_fprog *program) {
    return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, program);
}

/* Counts through the cores that the engine allows, and starts again after the last. */
static bool pin_to_core(int turn) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores)) return false;
    int core = -1;
    for (int left = turn % CPU_COUNT(&cores); left >= 0; left -= CPU_ISSET(core, &cores)) core++;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    return !sched_setaffinity(0, sizeof cores, &cores);
}

/* Runs in the new process, before it starts the command. */
bool enter_quirk(void) {
    if (quirk.refusal)
        return INSTALL(LOAD(nr), IF(BPF_JGE, FIRST_NEW_CALL, 1), RETURN(SECCOMP_RET_ERRNO | quirk.refusal));
    if (quirk.page_size)
        return INSTALL(ONLY_64_BIT, WATCH_IF(openat, 2, O_WRONLY | O_CREAT | O_TRUNC),
                       WATCH_IF(write, 0, PAGE_LOG_DESCRIPTOR));
    if (quirk.core < 0) return true;
    /* Whichever core it is, it has to be called 0: programs use the number as an index into a table of cores.
     * With rseq, the kernel would write the real number into the program's memory. */
    return pin_to_core(quirk.core) &&
           INSTALL(ONLY_64_BIT, WATCH(sched_getaffinity), WATCH(sched_setaffinity), WATCH(getcpu),
                   IF(BPF_JEQ, SYS_rseq, 1), RETURN(SECCOMP_RET_ERRNO | ENOSYS));
}

static bool fetch(int memory, uint64_t address, void *data, size_t size) {
    return pread(memory, data, size, address) == (ssize_t)size;
}

static bool store(int memory, uint64_t address, uint64_t value, size_t size) {
    return pwrite(memory, &value, size, address) == (ssize_t)size;
}

/* The vDSO would tell a program its real core. Each mask already keeps the host's vDSO from the program. */
void begin_quirky_program(const struct task *task) {
    struct user_regs_struct regs;
    if (quirk.core < 0 || mask.qemu || mask.native) return;
    if (ptrace(PTRACE_GETREGS, task->tid, 0, &regs) || regs.cs != CODE_SEGMENT_64) return;
    int memory = open_memory(task->tid).fd;
    uint64_t word = 0, at = regs.rsp;
    fetch(memory, at, &word, 8);
    for (at += 8 * (word + 2); fetch(memory, at, &word, 8) && word;) at += 8; /* Skip the environment. */
    for (at += 8; fetch(memory, at, &word, 8) && word != AT_NULL; at += 16)
        if (word == AT_SYSINFO_EHDR) store(memory, at, AT_IGNORE, 8);
    close(memory);
}

static long answer_as_core_0(int memory, const struct user_regs_struct *regs) {
    uint8_t first_cores;
    if (regs->orig_rax == SYS_getcpu)
        return (regs->rdi && !store(memory, regs->rdi, 0, 4)) || (regs->rsi && !store(memory, regs->rsi, 0, 4))
                   ? -EFAULT
                   : 0;
    if (regs->orig_rax == SYS_sched_setaffinity)
        return !fetch(memory, regs->rdx, &first_cores, 1) ? -EFAULT : first_cores & 1 ? 0 : -EINVAL;
    if (!(unsigned)regs->rsi || regs->rsi % 8) return -EINVAL;
    return store(memory, regs->rdx, 1, 8) ? 8 : -EFAULT;
}

/* QEMU carries out calls on a part of a page, which a real kernel refuses. The first one is reported. */
static long read_page_log(const struct task *task, int memory, const struct user_regs_struct *regs) {
    static bool has_reported;
    char line[256] = "";
    unsigned long start = 0, flags = MAP_FIXED, offset = 0;
    fetch(memory, regs->rsi, line, regs->rdx < sizeof line ? regs->rdx : sizeof line - 1);
    line[strcspn(line, "\n")] = 0;
    sscanf(line, "%*s start=%lx len=%*x prot=%*x flags=%lx fd=%*d offset=%lx", &start, &flags, &offset);
    if (!(flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))) start = 0;
    if ((start | offset) % quirk.page_size && RECORDING && !has_reported) {
        has_reported = true;
        report("unaligned\t%s\t%s", task->name, line + strlen("target_"));
    }
    return regs->rdx;
}

/* Handles a system call that a filter has stopped. Returns false if that was a mask's filter. */
bool answer_for_quirk(const struct task *task) {
    struct user_regs_struct regs;
    unsigned long why;
    if (quirk.core < 0 && !quirk.page_size) return false;
    if (ptrace(PTRACE_GETEVENTMSG, task->tid, 0, &why) || why != FOR_A_QUIRK) return false;
    if (ptrace(PTRACE_GETREGS, task->tid, 0, &regs)) return true;

    int memory = open_memory(task->tid).fd;
    char path[sizeof PAGE_LOG];
    bool is_answered = regs.orig_rax != SYS_openat ||
                       (fetch(memory, regs.rsi, path, sizeof path) && !memcmp(path, PAGE_LOG, sizeof path));
    if (is_answered) {
        regs.rax = regs.orig_rax == SYS_openat  ? PAGE_LOG_DESCRIPTOR
                   : regs.orig_rax == SYS_write ? read_page_log(task, memory, &regs)
                                                : answer_as_core_0(memory, &regs);
        regs.orig_rax = -1;
        ptrace(PTRACE_SETREGS, task->tid, 0, &regs);
    }
    close(memory);
    return true;
}
