/* Moves pages between running in place and being guarded. */
#include "native.h"

enum { CHUNK = 64 * PAGE };
/* Each page with a breakpoint has to be copied, so a large library gets them only in the pieces that it enters. */
enum { LARGE_MAPPING = 12 << 20, PIECE = 64 * PAGE };
static const char OUT_OF_REACH[] = "the protection of its code cannot be changed";

/* On x86 whatever can be executed can also be read. */
int guarded_protection(int protection) {
    return protection & PROT_EXEC ? (protection & ~PROT_EXEC) | PROT_READ : protection;
}

static const uint32_t *first_patch_from(const struct scan *scan, uint64_t offset) {
    size_t low = 0, high = scan->patch_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (patch_offset(scan->patches[middle]) < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return scan->patches + low;
}

static struct mark_range marks_in(const struct library *library, uint64_t from, uint64_t to) {
    return library->watched ? marks_between(library->watched, from, to) : (struct mark_range){0};
}

/* Returns the offset of the first page from `from` on that has a patch or a mark, or else `to`. */
static uint64_t next_changed_page(const struct library *library, uint64_t from, uint64_t to) {
    const uint32_t *patch = first_patch_from(library->scan, from);
    if (patch < library->scan->patches + library->scan->patch_count && patch_offset(*patch) < to)
        to = page_of(patch_offset(*patch));
    struct mark_range marks = marks_in(library, from, to);
    return marks.count ? page_of(marks.items->offset) : to;
}

/* Where an instruction has both, the patch wins over the breakpoint. */
static void change_code(const struct library *library, uint8_t *code, uint64_t from, uint64_t to) {
    struct mark_range marks = marks_in(library, from, to);
    EACH(mark, marks)
        if (needs_breakpoint(library->watched, mark)) code[mark->offset - from] = BREAKPOINT;
    const uint32_t *end = first_patch_from(library->scan, to);
    for (const uint32_t *patch = first_patch_from(library->scan, from); patch < end; patch++)
        code[patch_offset(*patch) - from] = patch_byte(*patch);
}

/* Writes those pages of a region that have patches or marks: with the changes, or as they are in the file. The region
 * is made writable for that, since ptrace's own writes are slow, and the caller then sets its protection. */
static bool write_pages(struct thread *thread, struct region region, bool patched) {
    static uint8_t chunk[CHUNK];
    const struct library *library = region.library;
    uint64_t end = region.offset + region.end - region.start, from = next_changed_page(library, region.offset, end);
    if (from < end && !protect(thread, region.start, region.end, PROT_READ | PROT_WRITE)) return false;
    for (uint64_t to; from < end; from = next_changed_page(library, to, end)) {
        to = from + PAGE;
        while (to < end && to - from < CHUNK && next_changed_page(library, to, end) == to) to += PAGE;
        ssize_t size = pread(library->fd, chunk, to - from, from);
        if (size <= (ssize_t)(to - from - PAGE)) return false;
        if (patched) change_code(library, chunk, from, to);
        if (!write_memory(thread->tid, region.start + from - region.offset, chunk, size)) return false;
    }
    return true;
}

static void watch_for_changes(struct space *space, struct library *library) {
    EACH(watched, space->writable_libraries)
        if (*watched == library) return;
    if (library->is_writable) APPEND(space->writable_libraries, library);
}

/* Makes those pages of a guarded region executable that its library's scan has cleared. */
static const char *admit_cleared_pages(struct thread *thread, struct region mapping) {
    for (uint64_t start = mapping.start, end; start < mapping.end; start = end + PAGE) {
        end = start;
        while (end < mapping.end && runs_in_place(mapping.library->scan, end - mapping.start + mapping.offset))
            end += PAGE;
        if (end == start) continue;
        struct region cleared = part_of(mapping, start, end);
        cleared.kind = IN_PLACE;
        if (!write_pages(thread, cleared, true)) return "its code cannot be patched";
        /* A kernel with protection keys would make code unreadable that is only to be executed. */
        if (!protect(thread, start, end, mapping.protection | PROT_READ)) return OUT_OF_REACH;
        set_region(thread->space, cleared);
    }
    return NULL;
}

static struct region piece_of(struct region region, uint64_t address) {
    return part_of(region, address & -(uint64_t)PIECE, (address | (PIECE - 1)) + 1);
}

static bool has_marks(struct region region) {
    return marks_in(region.library, region.offset, region.offset + region.end - region.start).count;
}

/* Takes a mapping that is not executable yet. */
const char *admit_mapping(struct thread *thread, struct region mapping) {
    struct library *library = mapping.library;
    bool is_large = mapping.end - mapping.start >= LARGE_MAPPING;
    mapping.kind = GUARDED;
    mapping.awaits_scan = library && !library->scan;
    mapping.is_deferred = library && library->scan && is_large && has_marks(mapping);
    set_region(thread->space, mapping);
    if (!library) return NULL;
    watch_for_changes(thread->space, library);
    return mapping.awaits_scan || mapping.is_deferred ? NULL : admit_cleared_pages(thread, mapping);
}

/* Admits the piece of a deferred region that holds an address, and the pieces around it that have no marks. */
const char *admit_deferred(struct thread *thread, struct region region, uint64_t address) {
    uint64_t start = piece_of(region, address).start, end = piece_of(region, address).end;
    while (start > region.start && !has_marks(piece_of(region, start - 1))) start = piece_of(region, start - 1).start;
    while (end < region.end && !has_marks(piece_of(region, end))) end = piece_of(region, end).end;
    struct region pieces = part_of(region, start, end);
    pieces.is_deferred = false;
    set_region(thread->space, pieces);
    return admit_cleared_pages(thread, pieces);
}

/* Records the protection that the program has given to a range that is no longer executable.
 * Patches are taken out, since the program may now read, change or move the code. */
const char *guard(struct thread *thread, uint64_t start, uint64_t end, int protection) {
    struct space *space = thread->space;
    for (struct region *r = region_from(space, start); r && r->start < end; r = region_from(space, r->end)) {
        struct region part = part_of(*r, start, end);
        if (part.kind != IN_PLACE) continue;
        if (!write_pages(thread, part, false) || !protect(thread, part.start, part.end, guarded_protection(protection)))
            return "its code cannot be restored";
    }
    if ((protection & (PROT_WRITE | PROT_EXEC)) != PROT_EXEC) withdraw_translations(space, start, end);
    clear_regions(space, start, end);
    if (protection & PROT_EXEC) set_region(space, (struct region){start, end, GUARDED, protection});
    return NULL;
}
