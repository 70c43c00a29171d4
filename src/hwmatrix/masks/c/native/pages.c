/* Moves pages between running in place and being guarded. */
#include "native.h"

enum { CHUNK = 64 * PAGE };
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

/* Writes those pages of a region that have patches: with them, or as they are in the file. The region is made
 * writable for that, since ptrace's own writes are slow, and the caller then sets its protection. */
static bool write_pages(struct thread *thread, struct region region, bool patched) {
    static uint8_t chunk[CHUNK];
    const struct scan *scan = region.library->scan;
    const uint32_t *patch = first_patch_from(scan, region.offset);
    const uint32_t *end = first_patch_from(scan, region.offset + region.end - region.start);
    if (patch < end && !protect(thread, region.start, region.end, PROT_READ | PROT_WRITE)) return false;
    while (patch < end) {
        uint64_t from = page_of(patch_offset(*patch)), to = from + PAGE;
        const uint32_t *last = patch;
        for (; last < end && patch_offset(*last) < to + PAGE && patch_offset(*last) < from + CHUNK; last++)
            to = page_of(patch_offset(*last)) + PAGE;
        ssize_t size = pread(region.library->fd, chunk, to - from, from);
        for (; patched && patch < last; patch++) chunk[patch_offset(*patch) - from] = patch_byte(*patch);
        if (size <= patch_offset(last[-1]) - (ssize_t)from) return false;
        if (!write_memory(thread->tid, region.start + from - region.offset, chunk, size)) return false;
        patch = last;
    }
    return true;
}

static void watch_for_changes(struct space *space, struct library *library) {
    EACH(watched, space->writable_libraries)
        if (*watched == library) return;
    if (library->is_writable) APPEND(space->writable_libraries, library);
}

/* Takes a mapping that is not executable yet. The pages that its library's scan has cleared become so. */
const char *admit_mapping(struct thread *thread, struct region mapping) {
    mapping.kind = GUARDED;
    mapping.awaits_scan = mapping.library && !mapping.library->scan;
    set_region(thread->space, mapping);
    if (!mapping.library) return NULL;
    watch_for_changes(thread->space, mapping.library);
    if (mapping.awaits_scan) return NULL;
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
