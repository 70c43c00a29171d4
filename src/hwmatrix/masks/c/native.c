/* The native mask's part in the life of a thread: its start, its forks, its stops and its end. */
#include "native.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

static const uint64_t CLEAR_SIGHAND = 1ULL << 32;

/* Reads the model's tables from a folder that masks/native/tables.py has filled. */
bool load_native_mask(const char *tables, const char *stored, const char *new) {
    char instructions[PATH_MAX], cpuid[PATH_MAX];
    snprintf(instructions, sizeof instructions, "%s/instructions", tables);
    snprintf(cpuid, sizeof cpuid, "%s/cpuid", tables);
    stored_scans = stored, new_scans = new;
    return load_instruction_table(instructions) && load_cpuid_table(cpuid);
}

static struct handlers *new_handlers(const struct handlers *inherited, bool keeps_handlers) {
    struct handlers *handlers = allocate(sizeof *handlers);
    handlers->users = 1;
    if (!inherited) return handlers;
    if (keeps_handlers || inherited->on_fault.handler == (uint64_t)SIG_IGN) handlers->on_fault = inherited->on_fault;
    if (keeps_handlers || inherited->on_breakpoint.handler == (uint64_t)SIG_IGN)
        handlers->on_breakpoint = inherited->on_breakpoint;
    return handlers;
}

const char *end_native_task(struct task *task) {
    if (task->handlers && !--task->handlers->users) free(task->handlers);
    if (task->stat_file > 0) close(task->stat_file);
    if (task->space) end_visit(task);
    const char *problem = leave_space(task->space);
    task->space = NULL, task->handlers = NULL, task->stat_file = 0;
    return problem;
}

/* Gives a thread a fresh address space: the first one, or one that has just replaced its program. */
const char *begin_native_task(struct task *task) {
    struct handlers *handlers = new_handlers(task->handlers, false);
    const char *problem = end_native_task(task);
    task->space = new_space(task->tid, NULL), task->handlers = handlers;
    task->writes_to_code = false;
    return problem;
}

/* The parent is stopped within the call that made the child, so its registers tell what the two share. */
const char *inherit_native_task(struct task *parent, struct task *child) {
    struct user_regs_struct regs;
    if (ptrace(PTRACE_GETREGS, parent->tid, 0, &regs)) return "its registers are out of reach";
    uint64_t flags = regs.orig_rax == SYS_clone ? (uint32_t)regs.rdi : regs.orig_rax == SYS_vfork ? CLONE_VM : 0;
    if (regs.orig_rax == SYS_clone3 && !read_memory(parent->space, regs.rdi, &flags, sizeof flags))
        return "its memory is out of reach";
    if (flags & CLONE_VM) parent->space->users++;
    if (flags & CLONE_SIGHAND) parent->handlers->users++;
    child->space = flags & CLONE_VM ? parent->space : new_space(child->tid, parent->space);
    child->handlers =
        flags & CLONE_SIGHAND ? parent->handlers : new_handlers(parent->handlers, !(flags & CLEAR_SIGHAND));
    return NULL;
}

const char *on_native_stop(struct task *task, int event, int *signal) {
    enum awaited awaited = task->awaits;
    task->awaits = NOTHING;
    if (event == PTRACE_EVENT_EXEC) {
        task->awaits = NEW_PROGRAM; /* Calls can be injected only once execve has returned. */
        return begin_native_task(task);
    }
    if (event) return event == PTRACE_EVENT_SECCOMP ? before_system_call(task) : NULL;
    if (*signal != AT_SYSTEM_CALL) return on_native_signal(task, signal);
    if (awaited == NOTHING) return NULL; /* The record follows this thread. */
    return awaited == NEW_PROGRAM ? mask_new_program(task) : after_system_call(task);
}
