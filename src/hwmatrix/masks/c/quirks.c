/* The supervisor's part in the quirks: one core, refused system calls, and a watch on larger pages. */
#include "run.h"
#include "filter.h"

#include <elf.h>
#include <errno.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/ptrace.h>

struct quirk quirk = {.core = -1};

/* Linux 5.1 began to number its new calls from here, on every architecture. */
enum { FIRST_NEW_CALL = 424, CODE_SEGMENT_64 = 0x33 };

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
    if (quirk.core < 0) return true;
    /* Whichever core it is, it has to be called 0: programs use the number as an index into a table of cores.
     * With rseq, the kernel would write the real number into the program's memory. */
    return pin_to_core(quirk.core) &&
           INSTALL(UNLESS_64_BIT(ALLOW), WATCH(FOR_A_QUIRK, sched_getaffinity), WATCH(FOR_A_QUIRK, sched_setaffinity),
                   WATCH(FOR_A_QUIRK, getcpu), IF(BPF_JEQ, SYS_rseq, 1), RETURN(SECCOMP_RET_ERRNO | ENOSYS));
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
void check_alignment(const struct task *task, const char *call) {
    static bool has_reported;
    unsigned long start = 0, flags = MAP_FIXED, offset = 0;
    sscanf(call, "%*s start=%lx len=%*x prot=%*x flags=%lx fd=%*d offset=%lx", &start, &flags, &offset);
    if (!(flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))) start = 0;
    if ((start | offset) % quirk.page_size && !has_reported) {
        has_reported = true;
        report("unaligned\t%s\t%s", task->name, call);
    }
}

/* Handles a system call that the filter of enter_quirk has stopped. */
void answer_for_quirk(const struct task *task) {
    struct user_regs_struct regs;
    if (ptrace(PTRACE_GETREGS, task->tid, 0, &regs)) return;
    int memory = open_memory(task->tid).fd;
    regs.rax = answer_as_core_0(memory, &regs);
    regs.orig_rax = -1;
    ptrace(PTRACE_SETREGS, task->tid, 0, &regs);
    close(memory);
}
