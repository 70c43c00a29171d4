/* Tells the signals that the native mask causes from the program's own, and deals with the former. */
#include "native.h"

/* A crash report may show this much of the code around an illegal instruction. */
enum { SHOWN_CODE = 512 };
/* How many milliseconds a fault waits for the other thread that may have reset its handler. */
enum { MAX_WAITS = 250 };

static struct signal_action *action_for(const struct thread *thread, int signal) {
    return signal == SIGSEGV ? &thread->handlers->on_fault : &thread->handlers->on_breakpoint;
}

/* Handles a breakpoint that stands for CPUID or XGETBV. Returns false for one of the program's. */
static bool answer_breakpoint(struct space *space, struct user_regs_struct *regs) {
    uint8_t code[DECODER_REACH] = {0};
    struct origin origin = {regs->rip - 1};
    bool is_copy = find_origin(space, regs->rip - 1, &origin);
    uint64_t address = origin.source;
    if (!read_code(space, address, code, MAX_LENGTH) || !answer_instruction(code, regs)) return false;
    if (!is_copy) regs->rip = address + decode(code).length;
    if (is_copy && region_at(space, address)->is_jvm_code && !space->jvm_stub)
        space->jvm_stub = translation_at(space, regs->rip - 1)->entry;
    return true;
}

/* Handles a breakpoint on a mark of coverage, in a library's own pages or in a translation. */
static bool take_mark(const struct thread *thread, struct user_regs_struct *regs) {
    const struct region *region = region_at(thread->space, regs->rip - 1);
    if (region && region->kind == OWN) return take_copied_breakpoint(thread->space, regs->rip - 1);
    return take_breakpoint(thread->tid, mapping_of(region), regs);
}

/* Handles a store to locked code and a jump to guarded code. Leaves `is_own` unset for any other fault. */
static const char *on_access_fault(struct thread *thread, uint64_t address, struct user_regs_struct *regs,
                                   bool *is_own) {
    struct space *space = thread->space;
    const struct region *region = region_at(space, address), *running = region_at(space, regs->rip);
    if (!region || region->kind == OWN) return NULL;
    bool is_fetch = running && running->kind != OWN && address - regs->rip < MAX_LENGTH;
    const char *problem = is_fetch ? admit_if_due(thread, address, is_own) : NULL;
    if (*is_own) return problem;
    if (is_fetch && region->is_jvm_code) {
        problem = space->trusts_jvm ? NULL : trust_jvm_if_ready(thread, regs->rip);
        *is_own = problem || region->kind == TRUSTED;
        if (*is_own) return problem;
    }
    if (is_fetch) return enter_guarded_code(thread, regs, is_own);
    if (region->kind != GUARDED || !(region->protection & PROT_WRITE)) return NULL;

    *is_own = true;
    if (!set_locked(thread, page_of(address), false)) return "its generated code cannot be made writable again";
    /* If that has withdrawn the very translation that stores, to enter it again would lock the page again. */
    const struct translation *storing = translation_at(space, regs->rip);
    if (storing && !storing->is_live && leave_copy(thread, regs)) {
        const struct region *source = region_at(space, regs->rip);
        thread->writes_to_code = source && source->kind == GUARDED;
    }
    return NULL;
}

/* The program's handler and the crash report are to see the real instruction, so the pages around it lose
 * their patches and become guarded. The thread then comes upon the instruction again, in a translation. */
static const char *reveal_instruction(struct thread *thread, uint64_t address) {
    for (uint64_t page = page_of(address - SHOWN_CODE); page < address + SHOWN_CODE; page += PAGE) {
        const struct region *region = region_at(thread->space, page);
        if (!region || region->kind != IN_PLACE) continue;
        struct region revealed = part_of(*region, page, page + PAGE);
        const char *problem = guard(thread, page, page + PAGE, revealed.protection);
        if (problem) return problem;
        revealed.kind = GUARDED;
        set_region(thread->space, revealed); /* It still holds its library's bytes. */
    }
    return NULL;
}

/* Lets a signal through to the program, with the registers that it would have in the original code. */
static void pass_on(struct thread *thread, siginfo_t *info, struct user_regs_struct *regs) {
    int signal = info->si_signo;
    struct signal_action *action = signal == SIGSEGV || signal == SIGTRAP ? action_for(thread, signal) : NULL;
    bool is_fatal = action && (action->handler == (uint64_t)SIG_DFL || has_default_action(thread->task, signal));
    bool has_lost_handler = is_fatal && action->handler != (uint64_t)SIG_DFL;
    if (has_lost_handler && thread->handlers->users > 1 && thread->waits++ < MAX_WAITS)
        return put_off_behind_others(thread->task, signal);
    thread->waits = 0;
    thread->handlers->expects_death |= is_fatal && signal == SIGSEGV;
    if (action && (is_fatal || action->flags & SA_RESETHAND)) *action = (struct signal_action){0};

    bool names_instruction = info->si_code > 0 && (uint64_t)info->si_addr == regs->rip;
    if (!leave_copy(thread, regs)) return;
    ptrace(PTRACE_SETREGS, thread->tid, 0, regs);
    info->si_addr = (void *)regs->rip;
    if (names_instruction) ptrace(PTRACE_SETSIGINFO, thread->tid, 0, info);
}

const char *on_native_signal(struct thread *thread, int *signal) {
    siginfo_t info;
    struct user_regs_struct regs;
    if (ptrace(PTRACE_GETSIGINFO, thread->tid, 0, &info) || ptrace(PTRACE_GETREGS, thread->tid, 0, &regs))
        return "its registers are out of reach";
    if (*signal == SIGILL && info.si_code > 0) {
        struct user_regs_struct original = regs;
        leave_copy(thread, &original);
        const struct region *running = region_at(thread->space, original.rip);
        if (running && running->kind == IN_PLACE) {
            *signal = 0;
            ptrace(PTRACE_SETREGS, thread->tid, 0, &original);
            return reveal_instruction(thread, original.rip);
        }
    }
    const char *problem = NULL;
    bool is_own = false;
    if (*signal == SIGTRAP && info.si_code == SI_KERNEL)
        is_own = take_mark(thread, &regs) || answer_breakpoint(thread->space, &regs);
    else if (*signal == SIGSEGV && info.si_code == SEGV_ACCERR)
        problem = on_access_fault(thread, (uint64_t)info.si_addr, &regs, &is_own);
    else if (*signal == SIGSEGV && info.si_code == SI_KERNEL)
        problem = go_on_after_halt(thread, &regs, &is_own);

    if (problem) return problem;
    if (!is_own) {
        pass_on(thread, &info, &regs);
        return NULL;
    }
    ptrace(PTRACE_SETREGS, thread->tid, 0, &regs);
    bool is_restored = restore_action(thread->task, thread->space->gate, *signal, *action_for(thread, *signal),
                                      thread->handlers->users == 1);
    *signal = 0;
    return is_restored ? NULL : "its signal handler cannot be kept in place";
}
