/* Sends a thread that has jumped to guarded memory on to a translation of the code there. */
#include "native.h"

enum { SLOTS = 4096, ARENA = 8 << 20, MAX_ARENAS = 32, NEAR = 1 << 30, FIRST_DISTANCE = 48 << 20 };
/* Each entry costs a round trip to the supervisor. Beyond this budget for a process, which grows with the
 * time that the process spends on its own work, QEMU is the faster way. */
enum { FREE_ENTRIES = 200000, ENTRIES_PER_TICK = 500, ENTRIES_PER_CHECK = 4096, USER_TICKS_FIELD = 14 };
static const uint8_t HALT = 0xf4;

static bool is_within_budget(const struct thread *thread) {
    uint64_t entries = ++thread->space->entries, fields[STAT_FIELDS];
    if (entries < FREE_ENTRIES || entries % ENTRIES_PER_CHECK) return true;
    read_process_stat(thread->tid, fields);
    return entries < FREE_ENTRIES + ENTRIES_PER_TICK * fields[USER_TICKS_FIELD];
}

/* Pages that run in place are copied too, or else a loop that crosses into one would fault on each round. */
static bool may_be_copied(const struct space *space, uint64_t address) {
    const struct region *region = region_at(space, address);
    return region && (region->kind == GUARDED || region->kind == IN_PLACE);
}

static void read_window(const struct space *space, uint64_t entry, struct window *window) {
    uint64_t start = page_of(entry), end = start + PAGE;
    while (page_of(entry) - start < WINDOW / 2 - PAGE && may_be_copied(space, start - PAGE)) start -= PAGE;
    while (end - start < WINDOW && may_be_copied(space, end)) end += PAGE;
    size_t size = read_code(space, start, window->bytes, end - start + MAX_LENGTH);
    memset(window->bytes + size, 0, sizeof window->bytes - size);
    window->start = start;
    window->end = end;
    window->readable_end = start + size;
}

static bool is_near(uint64_t a, uint64_t b) { return a - b + NEAR < 2ULL * NEAR; }

/* A RIP-relative operand reaches 2 GiB, so the copy should lie near the original. Where all of that is taken,
 * a distant one still serves for code without such operands, and for an instruction that traps. */
static uint64_t map_arena(struct thread *thread, uint64_t address) {
    for (int64_t distance = FIRST_DISTANCE; distance < NEAR - ARENA; distance += ARENA)
        for (int side = -1; side <= 1; side += 2) {
            int64_t wanted = page_of(address) + side * distance;
            uint64_t start = wanted > ARENA ? map_own_memory(thread, wanted, ARENA) : 0;
            if (start) return start;
        }
    return map_own_memory(thread, 0, ARENA);
}

static struct arena *arena_for(struct thread *thread, uint64_t address) {
    struct space *space = thread->space;
    EACH(arena, space->arenas)
        if (is_near(arena->serves, address) && arena->end - arena->used_end >= MAX_TRANSLATION) return arena;
    uint64_t start = space->arenas.count < MAX_ARENAS ? map_arena(thread, address) : 0;
    if (!start) return NULL;
    APPEND(space->arenas, (struct arena){is_near(start, address) ? start : address, start, start + ARENA});
    return space->arenas.items + space->arenas.count - 1;
}

static struct translation **slot_for(struct space *space, uint64_t entry) {
    if (!space->by_entry) space->by_entry = allocate(SLOTS * sizeof *space->by_entry);
    return space->by_entry + (entry ^ entry >> 12) % SLOTS;
}

/* The program may have changed the code since, by any route, so it is compared at each entry. */
static bool is_current(const struct space *space, const struct translation *translation) {
    static uint8_t now[sizeof(struct window)];
    size_t size = translation->source_end - translation->source_start;
    return read_code(space, translation->source_start, now, size) == size && !memcmp(now, translation->source, size);
}

static struct translation *find_translation(struct space *space, uint64_t entry) {
    for (struct translation **link = slot_for(space, entry), *found; (found = *link); link = &found->next) {
        if (found->entry != entry) continue;
        if (!found->is_withdrawn && is_current(space, found)) return found;
        *link = found->next; /* Its code stays, since another thread may still be in it. */
        break;
    }
    return NULL;
}

/* Leaves `made` unset if not even the first instruction lies wholly in executable memory. */
static const char *make_translation(struct thread *thread, uint64_t entry, struct translation **made) {
    static struct window window;
    struct space *space = thread->space;
    read_window(space, entry, &window);
    if (entry + decode(window.bytes + (entry - window.start)).length > window.readable_end) return NULL;
    struct arena *arena = arena_for(thread, entry);
    if (!arena) return "there is no room for a checked copy of its generated code";

    struct translation *translation = allocate(sizeof *translation);
    APPEND(space->translations, translation);
    translation->entry = entry;
    translation->start = arena->used_end;
    struct contents code = translate(translation, &window, thread->writes_to_code);
    bool is_written =
        translation->end <= arena->end && write_memory(thread->tid, translation->start, code.bytes, code.size);
    free((void *)code.bytes);
    size_t size = translation->source_end - translation->source_start;
    if (!is_written || !size) return "its generated code cannot be copied";
    arena->used_end = (translation->end + 63) & -64;
    translation->source = memcpy(allocate(size), window.bytes + (translation->source_start - window.start), size);
    if (!thread->writes_to_code) {
        translation->next = *slot_for(space, entry);
        *slot_for(space, entry) = translation;
    }
    *made = translation;
    return NULL;
}

/* Turns writing to a guarded page off or on again, so that a change to translated code does not go unseen. */
bool set_locked(struct thread *thread, uint64_t page, bool is_locked) {
    struct region region = part_of(*region_at(thread->space, page), page, page + PAGE);
    region.is_locked = is_locked;
    if (!is_locked) withdraw_translations(thread, page, page + PAGE);
    set_region(thread->space, region);
    return protect(thread, page, page + PAGE, guarded_protection(region.protection) & ~(is_locked ? PROT_WRITE : 0));
}

/* While the thread is in the copy, a store to the original has to fault. */
static bool lock_source(struct thread *thread, const struct translation *translation, bool *was_open) {
    for (uint64_t page = page_of(translation->source_start); page < translation->source_end; page += PAGE) {
        const struct region *region = region_at(thread->space, page);
        bool is_open = region->kind == GUARDED && region->protection & PROT_WRITE && !region->is_locked;
        if (is_open && !set_locked(thread, page, true)) return false;
        *was_open |= is_open;
    }
    return true;
}

void end_visit(struct thread *thread) {
    struct space *space = thread->space;
    EACH(visit, space->visits)
        if (visit->thread == thread) *visit = space->visits.items[--space->visits.count];
}

/* Turns other threads out of their copies of a range that this one is about to change. */
void withdraw_translations(struct thread *thread, uint64_t start, uint64_t end) {
    EACH(visit, thread->space->visits) {
        struct translation *translation = visit->translation;
        if (visit->thread == thread || translation->is_withdrawn) continue;
        if (translation->source_end <= start || end <= translation->source_start) continue;
        translation->is_withdrawn = true;
        EACH(origin, translation->origins) write_memory(thread->tid, origin->copy, &HALT, 1);
    }
}

/* After a store to locked code has faulted, that one instruction is run by itself, with the page unlocked. */
const char *enter_guarded_code(struct thread *thread, struct user_regs_struct *regs, bool *entered) {
    if (!is_within_budget(thread)) return "it enters generated or unscannable code too often";
    struct translation *translation = thread->writes_to_code ? NULL : find_translation(thread->space, regs->rip);
    const char *problem = translation ? NULL : make_translation(thread, regs->rip, &translation);
    if (!translation) return problem;
    bool was_open = false;
    if (!thread->writes_to_code && !lock_source(thread, translation, &was_open))
        return "its generated code cannot be write-protected";
    thread->writes_to_code = false;
    *entered = true;
    /* If another thread wrote to the code just before the lock, this one faults again and gets a new copy. */
    if (was_open && !is_current(thread->space, translation)) return NULL;
    end_visit(thread);
    APPEND(thread->space->visits, (struct visit){thread, translation});
    regs->rip = translation->start;
    return NULL;
}

static const struct translation *translation_at(const struct space *space, uint64_t copy) {
    const struct region *region = region_at(space, copy);
    for (size_t i = region && region->kind == OWN ? space->translations.count : 0; i--;) {
        const struct translation *translation = space->translations.items[i];
        if (translation->start <= copy && copy < translation->end) return translation;
    }
    return NULL;
}

bool is_withdrawn(const struct space *space, uint64_t copy) {
    const struct translation *translation = translation_at(space, copy);
    return translation && translation->is_withdrawn;
}

/* Returns the original address of a translated instruction, or 0 for any other address. */
uint64_t source_address(const struct space *space, uint64_t copy) {
    const struct translation *translation = translation_at(space, copy);
    if (!translation) return 0;
    EACH(origin, translation->origins)
        if (origin->copy == copy) return origin->source;
    return 0;
}

void free_translations(struct space *space) {
    EACH(translation, space->translations) {
        free((*translation)->source);
        free((*translation)->origins.items);
        free(*translation);
    }
    free(space->translations.items);
    free(space->arenas.items);
    free(space->visits.items);
    free(space->by_entry);
}
