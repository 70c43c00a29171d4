/* Finds a process that catches a fault and does not carry on, as Go does when it prints a trace and exits.
 *
 * A thread that enters a handler is followed from one system call to the next. Once its stack pointer has
 * left the handler's part of the stack, it has returned or jumped out, and the fault is behind it. A
 * handler may also do the rest of the work itself, and exit with 0. If the thread ends in any other way,
 * the event is `caught PID SIGNAL POSITION PROGRAM`.
 */
#include "run.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>

enum { HANDLER_STACK = 256 << 10 };

static bool is_fault_signal(int signal) {
    return signal == SIGILL || signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGABRT ||
           signal == SIGTRAP || signal == SIGSYS;
}

/* A second fault within a handler leaves the blame with the first. */
void before_signal(struct task *task, int signal, uint64_t stack_pointer) {
    struct handling *handling = &task->handling;
    if (handling->frame && handling->frame - stack_pointer < HANDLER_STACK) return;
    *handling = (struct handling){is_fault_signal(signal) ? signal : 0, stack_pointer};
}

/* `frame` is the stack pointer with which the handler begins. An ignored signal leaves it as it was. */
void enter_handler(struct task *task, uint64_t frame) {
    struct handling *handling = &task->handling;
    if (handling->frame) return;
    if (handling->signal && frame != handling->interrupted_at)
        handling->frame = frame;
    else
        handling->signal = 0;
}

static bool gives_up(const struct user_regs_struct *regs) {
    uint64_t call = regs->orig_rax;
    if (call == SYS_exit_group || call == SYS_exit) return (uint8_t)regs->rdi != 0;
    return call == SYS_execve || call == SYS_execveat || (call == SYS_kill && (int)regs->rsi == SIGKILL);
}

void follow_handler(struct task *task, const struct user_regs_struct *regs, uint64_t stack_pointer) {
    struct handling *handling = &task->handling;
    bool is_inside = handling->frame - stack_pointer < HANDLER_STACK;
    if (is_inside && !gives_up(regs)) return;
    if (is_inside) report("caught\t%d\t%d\t%lld\t%s", process_of(task), handling->signal, test_position(), task->name);
    *handling = (struct handling){0};
}
