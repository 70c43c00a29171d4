/* Tells the signals that the native mask causes from the program's own, and deals with the former. */
#include "native.h"

/* A crash report may show this much of the code around an illegal instruction. */
enum { SHOWN_CODE = 512 };

static struct signal_action *action_for(const struct thread *thread, int signal) {
    return signal == SIGSEGV ? &thread->handlers->on_fault : &thread->handlers->on_breakpoint;
}

static bool has_default_action(struct thread *thread, int signal) {
    enum { IGNORED = 33, CAUGHT = 34 };
    uint64_t fields[STAT_FIELDS];
    /* A thread's own file is quicker to read, since the kernel sums nothing over the other threads. */
    if (!thread->stat_file) thread->stat_file = open_file(PATH("/proc/%d/task/%d/stat", thread->tid, thread->tid));
    return read_stat_file(thread->stat_file, fields) && !((fields[IGNORED] | fields[CAUGHT]) >> (signal - 1) & 1);
}

/* When a fault meets a blocked or ignored signal, the kernel unblocks it and resets its action. Undo that. */
static const char *restore_action(struct thread *thread, int signal, const struct user_regs_struct *regs) {
    struct signal_action action = *action_for(thread, signal);
    if (action.handler == (uint64_t)SIG_DFL || !has_default_action(thread, signal)) return NULL;
    uint64_t place = (regs->rsp - RED_ZONE - sizeof action) & -8, blocked;
    if (!write_memory(thread->tid, place, &action, sizeof action) ||
        inject(thread, SYS_rt_sigaction, signal, place, 0, 8) ||
        ptrace(PTRACE_GETSIGMASK, thread->tid, sizeof blocked, &blocked))
        return "its signal handler cannot be kept in place";
    if (action.handler != (uint64_t)SIG_IGN) blocked |= 1ULL << (signal - 1);
    ptrace(PTRACE_SETSIGMASK, thread->tid, sizeof blocked, &blocked);
    return NULL;
}

/* Handles a breakpoint that stands for CPUID or XGETBV. Returns false for one of the program's. */
static bool answer_breakpoint(struct space *space, struct user_regs_struct *regs) {
    uint8_t code[DECODER_REACH] = {0};
    uint64_t source = source_address(space, regs->rip - 1), address = source ? source : regs->rip - 1;
    if (!read_code(space, address, code, MAX_LENGTH) || !answer_instruction(code, regs)) return false;
    if (!source) regs->rip = address + decode(code).length;
    if (region_at(space, address)->is_jvm_code) space->jvm_cpuid = address;
    return true;
}

static bool leave_withdrawn_code(const struct space *space, struct user_regs_struct *regs) {
    uint64_t source = is_withdrawn(space, regs->rip) ? source_address(space, regs->rip) : 0;
    if (source) regs->rip = source;
    return source;
}

/* Handles a store to locked code and a jump to guarded code. Leaves `is_own` unset for any other fault. */
static const char *on_access_fault(struct thread *thread, uint64_t address, struct user_regs_struct *regs,
                                   bool *is_own) {
    struct space *space = thread->space;
    const struct region *region = region_at(space, address), *running = region_at(space, regs->rip);
    if (!region || region->kind == OWN) return NULL;
    bool is_fetch = running && running->kind != OWN && address - regs->rip < MAX_LENGTH;
    if (is_fetch && region->awaits_scan) {
        *is_own = true;
        if (!scan_library(region->library)) return "a file was rewritten while it was mapped as code";
        return admit_mapping(thread, *region);
    }
    if (is_fetch && region->is_jvm_code) {
        const char *problem = space->trusts_jvm ? NULL : trust_jvm_if_ready(thread, regs->rip);
        *is_own = problem || region->kind == TRUSTED;
        if (*is_own) return problem;
    }
    if (is_fetch) return enter_guarded_code(thread, regs, is_own);
    if (region->kind != GUARDED || !(region->protection & PROT_WRITE)) return NULL;

    uint64_t source = source_address(space, regs->rip);
    if (source) {
        regs->rip = source;
        thread->writes_to_code = true;
    }
    *is_own = true;
    return set_locked(thread, page_of(address), false) ? NULL : "its generated code cannot be made writable again";
}

/* The program's handler and the crash report are to see the real instruction, so the pages around it lose
 * their patches and become guarded. The thread then comes upon the instruction again, in a translation. */
static const char *reveal_instruction(struct thread *thread, uint64_t address) {
    for (uint64_t page = page_of(address - SHOWN_CODE); page < address + SHOWN_CODE; page += PAGE) {
        const struct region *region = region_at(thread->space, page);
        if (!region || region->kind != IN_PLACE) continue;
        int protection = region->protection;
        if (!protect(thread, page, page + PAGE, guarded_protection(protection))) return "its code cannot be restored";
        const char *problem = guard(thread, page, page + PAGE, protection);
        if (problem) return problem;
    }
    return NULL;
}

/* Lets a signal through to the program, with the addresses of the original code in place of a copy's. */
static void pass_on(struct thread *thread, siginfo_t *info, struct user_regs_struct *regs) {
    int signal = info->si_signo;
    uint64_t source = source_address(thread->space, regs->rip);
    if (source && info->si_code > 0 && (uint64_t)info->si_addr == regs->rip) {
        info->si_addr = (void *)source;
        ptrace(PTRACE_SETSIGINFO, thread->tid, 0, info);
    }
    if (source) {
        regs->rip = source;
        ptrace(PTRACE_SETREGS, thread->tid, 0, regs);
    }
    if (signal != SIGSEGV && signal != SIGTRAP) return;
    struct signal_action *action = action_for(thread, signal);
    if (action->flags & SA_RESETHAND || has_default_action(thread, signal)) *action = (struct signal_action){0};
}

const char *on_native_signal(struct thread *thread, int *signal) {
    siginfo_t info;
    struct user_regs_struct regs;
    if (ptrace(PTRACE_GETSIGINFO, thread->tid, 0, &info) || ptrace(PTRACE_GETREGS, thread->tid, 0, &regs))
        return "its registers are out of reach";
    const struct region *running = region_at(thread->space, regs.rip);
    if (*signal == SIGILL && info.si_code > 0 && running && running->kind == IN_PLACE) {
        *signal = 0;
        return reveal_instruction(thread, regs.rip);
    }
    const char *problem = NULL;
    bool is_own = false;
    if (*signal == SIGTRAP && info.si_code == SI_KERNEL)
        is_own = answer_breakpoint(thread->space, &regs);
    else if (*signal == SIGSEGV && info.si_code == SEGV_ACCERR)
        problem = on_access_fault(thread, (uint64_t)info.si_addr, &regs, &is_own);
    else if (*signal == SIGSEGV && info.si_code == SI_KERNEL)
        is_own = leave_withdrawn_code(thread->space, &regs);

    if (problem) return problem;
    if (!is_own) {
        pass_on(thread, &info, &regs);
        return NULL;
    }
    ptrace(PTRACE_SETREGS, thread->tid, 0, &regs);
    problem = restore_action(thread, *signal, &regs);
    *signal = 0;
    return problem;
}
