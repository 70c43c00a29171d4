/* Sends a thread that has jumped to guarded memory, or to a closed door, on to a translation of the code there.
 *
 * Code that runs in place can enter a translation only by a fault, which costs a round trip to the supervisor.
 * If a process does that often, as one with a JIT compiler does, the code around is translated too, so that its
 * threads need not leave at all.
 */
#include "native.h"

/* An entry is repeated if it is not the first to a linked translation. A tick is a hundredth of a second of a
 * process's own work. From the first rate on its threads are kept in translations, and beyond the second QEMU is
 * the faster way. */
enum { ENTRIES_PER_CHECK = 1024, TICKS_TO_KEEP = 6, FREE_ENTRIES = 20000, ENTRIES_PER_TICK = 1000 };
enum { MAX_UNLOCKINGS = 256 };
static const uint64_t PAGE_IS_PRESENT_OR_SWAPPED = 3ULL << 62, PAGE_IS_SHARED = 1ULL << 61;
static const char CHANGES_TOO_OFTEN[] = "it changes its generated code too often";
static const char NO_ROOM[] = "there is no room for a checked copy of its generated code";

static uint64_t ticks_of(const struct thread *thread) {
    enum { USER_TICKS = 14 };
    uint64_t fields[STAT_FIELDS];
    read_process_stat(thread->tid, fields);
    return fields[USER_TICKS];
}

/* Counts a repeated entry. Returns false if the process is over its budget. A JVM then gets a second one, with
 * its compiled code translated too: that is slower, but a thread that leaves it for guarded code does not fault. */
static bool is_within_budget(const struct thread *thread) {
    struct space *space = thread->space;
    uint64_t entries = ++space->repeated_entries;
    if (entries < FREE_ENTRIES || entries % ENTRIES_PER_CHECK) return true;
    if (entries < FREE_ENTRIES + ENTRIES_PER_TICK * ticks_of(thread)) return true;
    if (!space->trusts_jvm || space->translates_jvm) return false;
    space->translates_jvm = true;
    space->repeated_entries = 0;
    set_keeping(space->doors, true);
    return true;
}

/* Counts an entry through an open door's address, which a thread that had been kept would not have needed. */
static void count_needless_entry(const struct thread *thread) {
    struct space *space = thread->space;
    if (keeps_threads(space->doors) || space->needless_entries++ % ENTRIES_PER_CHECK) return;
    uint64_t ticks = ticks_of(thread);
    if (space->needless_entries > 1 && ticks - space->checked_at_tick < TICKS_TO_KEEP) set_keeping(space->doors, true);
    space->checked_at_tick = ticks;
}

/* Pages that run in place are copied too, or else a loop that crosses into one would fault on each round. */
static bool may_be_copied(const struct space *space, uint64_t address) {
    const struct region *region = region_at(space, address);
    if (!region) return false;
    return region->kind == GUARDED || region->kind == IN_PLACE || (region->kind == TRUSTED && space->translates_jvm);
}

/* How a change to a page's code is noticed by a linked translation. */
enum notice {
    NO_LINKING,  /* It is not to have one. jvm.c, for example, has to see each entry to a JVM's code. */
    BY_CHECKING, /* It can be changed through another mapping, or is written too often to be locked. */
    BY_LOCKING,  /* The supervisor sees each change coming. */
};

/* The page must have been read, or the kernel does not know it. */
static enum notice notice_of(struct thread *thread, uint64_t page) {
    struct space *space = thread->space;
    const struct region *region = region_at(space, page);
    uint64_t bits = 0;
    if (region && region->kind == TRUSTED) return space->translates_jvm ? BY_CHECKING : NO_LINKING;
    if (!region || region->is_jvm_code) return NO_LINKING;
    if (region->library || region->kind == VDSO) return BY_LOCKING;
    if (region->kind != GUARDED) return NO_LINKING;
    if (region->unlockings >= MAX_UNLOCKINGS) return BY_CHECKING;
    if (!space->page_map) space->page_map = open_file(PATH("/proc/%d/pagemap", thread->tid));
    read_at(space->page_map, page / PAGE * sizeof bits, &bits, sizeof bits);
    return bits & PAGE_IS_PRESENT_OR_SWAPPED && !(bits & PAGE_IS_SHARED) ? BY_LOCKING : BY_CHECKING;
}

/* Returns the start of the first page in a range that has less than this notice, or else the range's end. */
static uint64_t end_of_notice(struct thread *thread, uint64_t start, uint64_t end, enum notice notice) {
    for (uint64_t page = page_of(start); page < end; page += PAGE)
        if (notice_of(thread, page) < notice) return page;
    return end;
}

/* A copy can have a breakpoint on any mark, since the original keeps its bytes. */
static void find_marks(const struct space *space, struct window *window) {
    memset(window->is_marked, 0, sizeof window->is_marked);
    for (uint64_t page = window->start; page < window->end; page += PAGE) {
        struct mapping mapping = mapping_of(region_at(space, page));
        if (!mapping.library) continue;
        uint64_t offset = page - mapping.start + mapping.offset;
        struct mark_range marks = marks_between(mapping.library, offset, offset + PAGE);
        EACH(mark, marks)
            window->is_marked[page - window->start + mark->offset - offset] = !has_run(mapping.library, mark);
    }
}

/* For a linked translation, the window holds only pages that are as easy to watch as the entry's own. */
static void read_window(struct thread *thread, uint64_t entry, bool is_linked, struct window *window) {
    const struct space *space = thread->space;
    const struct region *region = region_at(space, entry);
    uint64_t page = page_of(entry), start = page, end = page + PAGE;
    window->is_vdso = region->kind == VDSO;
    if (!window->is_vdso && may_be_copied(space, page - PAGE)) start -= PAGE;
    while (!window->is_vdso && end - start < WINDOW && may_be_copied(space, end)) end += PAGE;
    size_t size = read_code(space, start, window->bytes, end - start + MAX_LENGTH);
    memset(window->bytes + size, 0, 2 * DECODER_REACH);
    window->readable_end = start + size;

    enum notice notice = is_linked && notice_of(thread, page) == BY_LOCKING ? BY_LOCKING : BY_CHECKING;
    window->can_change_unseen = notice == BY_CHECKING;
    if (is_linked) window->readable_end = end_of_notice(thread, page, start + size, notice);
    if (is_linked && end_of_notice(thread, start, page, notice) < page) {
        memmove(window->bytes, window->bytes + PAGE, sizeof window->bytes - PAGE);
        start = page;
    }
    window->start = start;
    window->end = end < window->readable_end ? end : window->readable_end;
    if (is_watching()) find_marks(space, window);
}

static bool is_from_files(const struct space *space, const struct translation *translation) {
    for (uint64_t page = page_of(translation->source_start); page < translation->source_end; page += PAGE)
        if (!region_at(space, page)->library) return false;
    return true;
}

/* Tells whether the code that a translation was made from is still there. */
static bool is_current(const struct space *space, const struct translation *translation) {
    static uint8_t now[sizeof(struct window)];
    size_t size = translation->source_end - translation->source_start;
    if (!translation->source) return !translation->withdrawn_at;
    return read_code(space, translation->source_start, now, size) == size && !memcmp(now, translation->source, size);
}

/* Leaves `made` unset if not even the first instruction can be a part of such a translation. */
static const char *make_translation(struct thread *thread, struct door *door, bool is_linked,
                                    struct translation **made) {
    static struct window window;
    read_window(thread, door->address, is_linked, &window);
    if (door->address >= window.end) return NULL;
    const uint8_t *code = window.bytes + (door->address - window.start);
    struct instruction first = decode(code);
    if (door->address + first.length > window.readable_end || (is_linked && changes_gs(code, &first))) return NULL;

    int allowance = thread->writes_to_code ? 1 : MAX_INSTRUCTIONS;
    struct translation *translation = add_translation(thread, door->address, &window, is_linked, allowance);
    if (!translation) return NO_ROOM;
    size_t size = translation->source_end - translation->source_start;
    if (!size) return "its generated code cannot be copied";
    if (!is_from_files(thread->space, translation))
        translation->source = memcpy(allocate(size), window.bytes + (translation->source_start - window.start), size);
    if (is_linked) {
        door->linked = translation;
        door->copy = translation->start;
        APPEND(translation->entrances, door);
    } else if (!thread->writes_to_code) {
        door->lone = translation;
    }
    *made = translation;
    return NULL;
}

/* Returns a door's translation if it still serves. A lone one is compared with its code at each entry. */
static struct translation *known_translation(struct thread *thread, const struct door *door, bool is_linked) {
    struct translation *translation = is_linked ? door->linked : door->lone;
    if (!translation || (is_linked && translation->is_live)) return translation;
    uint64_t start = translation->source_start, end = translation->source_end;
    enum notice needed = !is_linked ? NO_LINKING : translation->checks_itself ? BY_CHECKING : BY_LOCKING;
    if (is_current(thread->space, translation) && end_of_notice(thread, start, end, needed) == end)
        return translation;
    if (translation->is_live) withdraw_translations(thread->space, door->address, door->address + 1);
    return NULL;
}

/* Turns writing to a guarded page off or on again, so that a change to translated code does not go unseen. */
bool set_locked(struct thread *thread, uint64_t page, bool is_locked) {
    struct region region = part_of(*region_at(thread->space, page), page, page + PAGE);
    region.is_locked = is_locked;
    region.unlockings += !is_locked;
    if (!is_locked) withdraw_translations(thread->space, page, page + PAGE);
    set_region(thread->space, region);
    return protect(thread, page, page + PAGE, guarded_protection(region.protection) & ~(is_locked ? PROT_WRITE : 0));
}

/* While a translation is live, a store to the original has to fault. */
static bool lock_source(struct thread *thread, const struct translation *translation, bool *was_open) {
    for (uint64_t page = page_of(translation->source_start); page < translation->source_end; page += PAGE) {
        const struct region *region = region_at(thread->space, page);
        bool is_open = region->kind == GUARDED && region->protection & PROT_WRITE && !region->is_locked;
        if (is_open && !set_locked(thread, page, true)) return false;
        *was_open |= is_open;
    }
    return true;
}

/* Points GS to the thread's scratch words. Returns false if the program has its own use for that register. */
static bool provide_scratch(struct thread *thread, struct user_regs_struct *regs) {
    if (regs->gs || (regs->gs_base && regs->gs_base != thread->scratch)) return false;
    if (!thread->scratch) thread->scratch = take_scratch(thread->space->doors);
    regs->gs_base = thread->scratch;
    return thread->scratch;
}

static const char *enter(struct thread *thread, struct user_regs_struct *regs, bool is_linked, bool *entered) {
    struct door *door = door_for(thread->space->doors, regs->rip);
    struct translation *translation = known_translation(thread, door, is_linked);
    if (is_linked && door->is_open) count_needless_entry(thread);
    if ((translation || !is_linked) && !is_within_budget(thread))
        return is_linked ? CHANGES_TOO_OFTEN : "it very often enters generated code while it uses the GS register";
    const char *problem = translation ? NULL : make_translation(thread, door, is_linked, &translation);
    if (!translation) return problem;
    bool was_open = false;
    if (!translation->checks_itself && !lock_source(thread, translation, &was_open))
        return "its generated code cannot be write-protected";
    *entered = true;
    /* If another thread wrote to the code just before the lock, this one faults again and gets a new copy. */
    if (was_open && !is_current(thread->space, translation)) return NULL;
    make_live(thread->space, translation);
    regs->rip = is_linked ? door->copy : translation->start;
    return NULL;
}

/* After a store to locked code has faulted, that one instruction is run by itself, with the page unlocked. */
static const char *enter_for_one_store(struct thread *thread, struct user_regs_struct *regs, bool *entered) {
    struct translation *translation = NULL;
    if (!is_within_budget(thread)) return CHANGES_TOO_OFTEN;
    const char *problem = make_translation(thread, door_for(thread->space->doors, regs->rip), false, &translation);
    thread->writes_to_code = false;
    if (translation) regs->rip = translation->start;
    *entered = translation;
    return problem;
}

/* Admits the code at an address if it was deferred, or if it waits for a scan whose time has come. If it has run from
 * translations, threads are no longer kept in them, since that may have been only for want of the scan. */
const char *admit_if_due(struct thread *thread, uint64_t address, bool *has_admitted) {
    struct space *space = thread->space;
    const struct region *region = region_at(space, address);
    *has_admitted = region && region->is_deferred;
    if (*has_admitted) return admit_deferred(thread, *region, address);
    if (!region || !region->awaits_scan) return NULL;
    if (!region->library->scan && !is_scan_due(region->library, region->end - region->start)) return NULL;
    *has_admitted = true;
    if (!scan_library(region->library)) return "a file was rewritten while it was mapped as code";
    uint64_t withdrawals = space->withdrawals;
    withdraw_translations(space, region->start, region->end);
    if (space->withdrawals > withdrawals) set_keeping(space->doors, false);
    return admit_mapping(thread, *region);
}

/* Leaves `entered` unset if the instruction does not lie wholly in executable memory. */
const char *enter_guarded_code(struct thread *thread, struct user_regs_struct *regs, bool *entered) {
    if (!prepare_doors(thread)) return NO_ROOM;
    if (thread->writes_to_code) return enter_for_one_store(thread, regs, entered);
    const char *problem = provide_scratch(thread, regs) ? enter(thread, regs, true, entered) : NULL;
    return problem || *entered ? problem : enter(thread, regs, false, entered);
}

/* Handles a HLT at a closed door, at the end of a chain, in a withdrawn translation, or in a failed check. */
const char *go_on_after_halt(struct thread *thread, struct user_regs_struct *regs, bool *is_own) {
    struct space *space = thread->space;
    const struct translation *translation = translation_at(space, regs->rip);
    struct origin origin;
    if (!find_origin(space, regs->rip, &origin)) return NULL;
    if (origin.stage == CHECKING && translation->is_live) {
        if (!is_within_budget(thread)) return CHANGES_TOO_OFTEN;
        withdraw_translations(space, origin.source, origin.source + 1);
    }
    /* A translation may be live again by now. If the fault was the program's own after all, it comes again. */
    if (translation && translation->is_live && translation->withdrawn_at <= thread->seen_withdrawals) return NULL;
    if (translation && !translation->withdrawn_at) return NULL;
    thread->seen_withdrawals = space->withdrawals;
    *is_own = leave_copy(thread, regs);
    bool has_admitted = false, entered = false;
    const char *problem = admit_if_due(thread, regs->rip, &has_admitted);
    if (has_admitted) return problem;
    if (!prepare_doors(thread)) return NO_ROOM;

    struct door *door = door_for(space->doors, regs->rip);
    const struct region *region = region_at(space, regs->rip);
    if (origin.stage == LOOKING_UP) list_door(space->doors, door);
    bool is_wanted = region && region->kind != OWN && (region->kind == GUARDED || keeps_threads(space->doors));
    if (is_wanted && provide_scratch(thread, regs)) problem = enter(thread, regs, true, &entered);
    if (!entered && !door->is_open) let_out(space->doors, door);
    return problem;
}
