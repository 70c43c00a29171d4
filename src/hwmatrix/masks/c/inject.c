/* Makes system calls in a stopped thread, on the supervisor's behalf. */
#include "native.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Resumes the thread until its call has returned. Returns false if something else became of it.
 *
 * Waiting for this thread alone could hang, since a leader's death is not reported before that of its
 * threads. So the changes of all others are collected too, and put off. */
static bool run_call(struct task *task) {
    bool was_suspended = false;
    for (int stops = 0, signal = 0; stops < 2;) {
        int status;
        pid_t tid;
        if (ptrace(PTRACE_SYSCALL, task->tid, 0, signal)) return false;
        while ((tid = waitpid(-1, &status, __WALL)) > 0 && tid != task->tid) put_off(tid, status);
        if (tid < 0) return false;
        if (!WIFSTOPPED(status) || status >> 16 == PTRACE_EVENT_EXEC) {
            put_off(tid, status);
            task->has_moved_on = true;
            return false;
        }
        signal = status >> 16 ? 0 : WSTOPSIG(status);
        was_suspended |= status >> 16 == PTRACE_EVENT_STOP;
        if (signal == AT_SYSTEM_CALL) stops++, signal = 0;
        if (signal && signal != SIGSTOP) return false;
    }
    if (was_suspended) ptrace(PTRACE_INTERRUPT, task->tid, 0, 0); /* It then reports its group's stop again. */
    return true;
}

/* Returns the call's result, or a negative error number. A signal that the thread had stopped for is dropped. */
long inject(struct task *task, long number, long a, long b, long c, long d) {
    struct user_regs_struct saved, regs;
    uint64_t blocked, all = -1;
    if (task->has_moved_on || ptrace(PTRACE_GETREGS, task->tid, 0, &saved) ||
        ptrace(PTRACE_GETSIGMASK, task->tid, sizeof blocked, &blocked))
        return -ESRCH;
    regs = saved;
    regs.rip = task->space->gate, regs.rax = number, regs.orig_rax = -1;
    regs.rdi = a, regs.rsi = b, regs.rdx = c, regs.r10 = d, regs.r8 = number == SYS_mmap ? -1 : 0, regs.r9 = 0;
    if (ptrace(PTRACE_SETSIGMASK, task->tid, sizeof all, &all) || ptrace(PTRACE_SETREGS, task->tid, 0, &regs) ||
        !run_call(task) || ptrace(PTRACE_GETREGS, task->tid, 0, &regs))
        return -ESRCH;
    ptrace(PTRACE_SETREGS, task->tid, 0, &saved);
    ptrace(PTRACE_SETSIGMASK, task->tid, sizeof blocked, &blocked);
    return regs.rax;
}

bool protect(struct task *task, uint64_t start, uint64_t end, int protection) {
    return inject(task, SYS_mprotect, start, end - start, protection, 0) == 0;
}

/* Maps executable memory at the address, or anywhere if that is 0. Returns 0 if there is no room. */
uint64_t map_own_memory(struct task *task, uint64_t address, uint64_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED_NOREPLACE : 0);
    long start = inject(task, SYS_mmap, address, size, PROT_READ | PROT_EXEC, flags);
    if (start < 0) return 0;
    set_region(task->space, (struct region){start, start + size, OWN});
    return start;
}
