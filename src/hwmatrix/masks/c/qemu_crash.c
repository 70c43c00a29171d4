/* Tells a crash of QEMU from one of its guest, which ends in the same signal. QEMU's message alone
 * will not do: the program may have thrown its stderr away, and the worst crashes leave none.
 */
#include "supervisor.h"

#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <unistd.h>

static bool is_fault(const siginfo_t *info) {
    int signal = info->si_signo;
    return info->si_code > 0 &&
           (signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE || signal == SIGTRAP);
}

/* QEMU blocks these only while its own code runs. The kernel has just unblocked the one that it sends. */
static bool blocks_faults(pid_t tid) {
    uint64_t blocked = 0;
    ptrace(PTRACE_GETSIGMASK, tid, sizeof blocked, &blocked);
    return blocked & (1 << (SIGSEGV - 1) | 1 << (SIGBUS - 1));
}

static bool catches_abort(pid_t tid) {
    char line[256];
    unsigned long caught = 0;
    snprintf(line, sizeof line, "/proc/%d/status", tid);
    FILE *status = fopen(line, "re");
    while (status && fgets(line, sizeof line, status) && sscanf(line, "SigCgt: %lx", &caught) != 1) continue;
    if (status) fclose(status);
    return caught & 1 << (SIGABRT - 1);
}

bool signal_is_qemus_crash(struct task *task) {
    siginfo_t info;
    if (ptrace(PTRACE_GETSIGINFO, task->tid, 0, &info)) return false;
    /* A guest's abort() uses a real-time signal, and QEMU then passes on a guest's death with kill().
     * QEMU 7.2, which gives larger pages, uses SIGABRT for both. Only its own abort() removes its handler. */
    if (info.si_signo == SIGABRT) return info.si_code == SI_TKILL && !(quirk.page_size && catches_abort(task->tid));
    if (!is_fault(&info)) return false;
    bool in_handler = task->handling_fault;
    task->handling_fault = true;
    return in_handler || blocks_faults(task->tid);
}

/* For a guest's fault the handler changes a page or the signal mask. For its own, it complains. */
bool system_call_is_qemus_crash(struct task *task) {
    struct user_regs_struct regs;
    if (!task->handling_fault) return false;
    task->handling_fault = false;
    return ptrace(PTRACE_GETREGS, task->tid, 0, &regs) == 0 && regs.orig_rax == SYS_write &&
           regs.rdi == STDERR_FILENO;
}
