/* The native mask's hooks, which follow the life of a thread: its start, its forks, its stops and its end. */
#include "native.h"

#include <sched.h>

static const uint64_t CLEAR_SIGHAND = 1ULL << 32;

/* Reads the model's tables from a folder that masks/native/files.py has filled. */
static bool load_tables(void) {
    return load_instruction_table(PATH("%s/instructions", mask.tables)) &&
           load_cpuid_table(PATH("%s/cpuid", mask.tables));
}

/* A forked child starts without translations, since their memory is shared with the supervisor. */
static struct space *new_space(pid_t tid, const struct space *parent) {
    struct space *space = allocate(sizeof *space);
    space->users = 1;
    space->memory = open_memory(tid);
    if (!parent) return space;
    space->gate = parent->gate;
    space->trusts_jvm = parent->trusts_jvm;
    EACH(region, parent->regions)
        if (region->kind != OWN || region->start == parent->gate) APPEND(space->regions, *region);
    EACH(region, space->regions) region->is_locked = false; /* It is locked afresh when it is entered. */
    EACH(library, parent->writable_libraries) APPEND(space->writable_libraries, *library);
    return space;
}

/* A write to a mapped file shows in the pages that run in place, so it is looked for afterwards. */
static const char *leave_space(struct space *space) {
    if (--space->users) return NULL;
    const char *problem = NULL;
    EACH(library, space->writable_libraries)
        if (library_has_changed(*library)) problem = "a file was rewritten while it was mapped as code";
    close(space->memory);
    if (space->page_map > 0) close(space->page_map);
    free_translations(space);
    free(space->regions.items);
    free(space->writable_libraries.items);
    free(space);
    return problem;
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

/* Gives up what the thread had of its program, which has ended or has been replaced. */
static const char *leave_program(struct thread *thread) {
    if (!--thread->handlers->users) free(thread->handlers);
    if (thread->scratch) give_back_scratch(thread->space->doors, thread->scratch);
    return leave_space(thread->space);
}

static struct thread fresh_thread(struct task *task, struct handlers *handlers) {
    return (struct thread){task, task->tid, new_space(task->tid, NULL), handlers};
}

/* The parent is stopped within the call that made the child, so its registers tell what the two share. */
static const char *inherit(const struct thread *parent, struct task *task) {
    struct user_regs_struct regs;
    if (ptrace(PTRACE_GETREGS, parent->tid, 0, &regs)) return "its registers are out of reach";
    uint64_t flags = regs.orig_rax == SYS_clone ? (uint32_t)regs.rdi : regs.orig_rax == SYS_vfork ? CLONE_VM : 0;
    if (regs.orig_rax == SYS_clone3 && !read_at(parent->space->memory, regs.rdi, &flags, sizeof flags))
        return "its memory is out of reach";
    if (flags & CLONE_VM) parent->space->users++;
    if (flags & CLONE_SIGHAND) parent->handlers->users++;
    struct thread *child = task->state = allocate(sizeof *child);
    *child = (struct thread){task, task->tid};
    leave_copy(parent, &regs);
    child->birth.rip = regs.rip;
    child->birth.scratch = parent->scratch;
    child->space = flags & CLONE_VM ? parent->space : new_space(child->tid, parent->space);
    child->handlers =
        flags & CLONE_SIGHAND ? parent->handlers : new_handlers(parent->handlers, !(flags & CLEAR_SIGHAND));
    return NULL;
}

static const char *on_birth(struct task *parent, struct task *child) {
    if (parent) return inherit(parent->state, child);
    struct thread *first = child->state = allocate(sizeof *first);
    *first = fresh_thread(child, new_handlers(NULL, false));
    return NULL;
}

/* A new thread begins in the original code, since it has no scratch words yet, and perhaps no translations. */
static void begin_thread(struct thread *thread) {
    struct user_regs_struct regs;
    if (ptrace(PTRACE_GETREGS, thread->tid, 0, &regs)) return;
    regs.rip = thread->birth.rip;
    if (regs.gs_base == thread->birth.scratch) regs.gs_base = 0;
    ptrace(PTRACE_SETREGS, thread->tid, 0, &regs);
    thread->birth.rip = 0;
}

static const char *on_exec(struct thread *thread) {
    struct handlers *handlers = new_handlers(thread->handlers, false);
    const char *problem = leave_program(thread);
    *thread = fresh_thread(thread->task, handlers);
    thread->awaits = NEW_PROGRAM; /* Calls can be injected only once execve has returned. */
    return problem;
}

static const char *handle_stop(struct thread *thread, int event, int *signal) {
    enum awaited awaited = thread->awaits;
    thread->awaits = NOTHING;
    if (thread->birth.rip) begin_thread(thread);
    if (event == PTRACE_EVENT_EXEC) return on_exec(thread);
    if (event) return event == PTRACE_EVENT_SECCOMP ? before_system_call(thread) : NULL;
    if (*signal != AT_SYSTEM_CALL) return on_native_signal(thread, signal);
    if (awaited == NOTHING) return NULL; /* The record follows this thread. */
    return awaited == NEW_PROGRAM ? mask_new_program(thread) : after_system_call(thread);
}

static const char *on_stop(struct task *task, int event, int *signal) {
    struct thread *thread = task->state;
    const char *problem = handle_stop(thread, event, signal);
    return task->forbade_a_call ? "its own seccomp filter forbids a call that the mask needs" : problem;
}

static bool awaits_call(const struct task *task) { return ((const struct thread *)task->state)->awaits; }

/* A fault of the mask's can reset the action for SIGSEGV just as another thread is given that signal. */
static const char *explain_death(const struct task *task, int signal) {
    const struct handlers *handlers = task->state ? ((const struct thread *)task->state)->handlers : NULL;
    if (signal != SIGSEGV || !handlers || handlers->expects_death) return NULL;
    if (handlers->on_fault.handler == (uint64_t)SIG_DFL) return NULL;
    return "its handler for SIGSEGV was lost to a fault of the mask's in another thread";
}

static const char *on_end(struct task *task) {
    const char *problem = task->state ? leave_program(task->state) : NULL;
    free(task->state);
    return problem;
}

const struct hooks native_mask = {
    .prepare = load_tables, .enter = trace_code_changes, .on_birth = on_birth,
    .on_stop = on_stop, .awaits_call = awaits_call, .explain_death = explain_death, .on_end = on_end,
};
