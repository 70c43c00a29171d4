/* Reaches into a process: its memory, the map of what it may execute, and its system calls. */
#include "native.h"

/* Returns the index of the first region that ends after the address. */
static size_t index_from(const struct space *space, uint64_t address) {
    size_t low = 0, high = space->regions.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (space->regions.items[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns the region that holds the address or else the next one. It is valid until the map changes. */
struct region *region_from(const struct space *space, uint64_t address) {
    size_t index = index_from(space, address);
    return index < space->regions.count ? space->regions.items + index : NULL;
}

struct region *region_at(const struct space *space, uint64_t address) {
    struct region *region = region_from(space, address);
    return region && region->start <= address ? region : NULL;
}

bool has_region(const struct space *space, uint64_t start, uint64_t end, enum region_kind kind) {
    for (struct region *r = region_from(space, start); r && r->start < end; r = region_from(space, r->end))
        if (r->kind == kind) return true;
    return false;
}

struct region part_of(struct region region, uint64_t start, uint64_t end) {
    if (start > region.start) {
        region.offset += start - region.start;
        region.start = start;
    }
    if (end < region.end) region.end = end;
    return region;
}

static void insert_region(struct space *space, size_t index, struct region region) {
    APPEND(space->regions, region);
    struct region *place = space->regions.items + index;
    memmove(place + 1, place, (space->regions.count - 1 - index) * sizeof region);
    *place = region;
}

/* Makes sure that no region reaches across the address. */
static void split_at(struct space *space, uint64_t address) {
    struct region *region = region_at(space, address);
    if (!region || region->start == address) return;
    struct region upper = part_of(*region, address, region->end);
    region->end = address;
    insert_region(space, region - space->regions.items + 1, upper);
}

void clear_regions(struct space *space, uint64_t start, uint64_t end) {
    if (start >= end) return;
    split_at(space, start);
    split_at(space, end);
    size_t first = index_from(space, start), last = index_from(space, end);
    if (first == last) return;
    memmove(space->regions.items + first, space->regions.items + last,
            (space->regions.count - last) * sizeof(struct region));
    space->regions.count -= last - first;
}

void set_region(struct space *space, struct region region) {
    if (region.start >= region.end) return;
    clear_regions(space, region.start, region.end);
    insert_region(space, index_from(space, region.start), region);
}

/* Its `library` is NULL unless the region holds a watched one. */
struct mapping mapping_of(const struct region *region) {
    if (!region || !region->library) return (struct mapping){0};
    return (struct mapping){region->library->watched, region->start, region->end, region->offset};
}

/* Reads code as the program knows it, without patches. Stops where executable memory ends. */
size_t read_code(const struct space *space, uint64_t address, uint8_t *code, size_t size) {
    size_t done = 0;
    for (const struct region *region; done < size && (region = region_at(space, address + done));) {
        struct region part = part_of(*region, address + done, address + size);
        ssize_t wanted = part.end - part.start;
        ssize_t got = part.library ? pread(part.library->fd, code + done, wanted, part.offset)
                                   : pread(space->memory, code + done, wanted, part.start);
        done += got > 0 ? got : 0;
        if (got != wanted) break;
    }
    return done;
}

/* Makes a system call in a stopped thread, and returns its result or a negative error number. */
long inject(struct thread *thread, long number, long a, long b, long c, long d) {
    return make_call(thread->task, thread->space->gate, number, (long[5]){a, b, c, d});
}

bool protect(struct thread *thread, uint64_t start, uint64_t end, int protection) {
    return inject(thread, SYS_mprotect, start, end - start, protection, 0) == 0;
}

/* Maps memory for the mask: a file of the process's as shared, or private memory if `fd` is -1.
 * Returns 0 if there is no room. */
uint64_t map_own_memory(struct thread *thread, uint64_t address, uint64_t size, int protection, int flags, int fd) {
    flags |= fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    long arguments[] = {address, size, protection, flags, fd};
    long start = make_call(thread->task, thread->space->gate, SYS_mmap, arguments);
    if (start < 0) return 0;
    set_region(thread->space, (struct region){start, start + size, OWN});
    return start;
}
