/* Keeps, for each address space, the map of the memory that the program may execute. */
#include "native.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A forked child starts without translations, since its parent may have added some after the fork. */
struct space *new_space(pid_t tid, const struct space *parent) {
    struct space *space = allocate(sizeof *space);
    space->users = 1;
    space->memory = open_memory(tid).fd;
    if (!parent) return space;
    space->gate = parent->gate;
    space->trusts_jvm = parent->trusts_jvm;
    EACH(region, parent->regions) APPEND(space->regions, *region);
    EACH(region, space->regions) region->is_locked = false; /* It is locked afresh when it is entered. */
    EACH(library, parent->writable_libraries) APPEND(space->writable_libraries, *library);
    return space;
}

/* A write to a mapped file shows in the pages that run in place, so it is looked for afterwards. */
const char *leave_space(struct space *space) {
    if (!space || --space->users) return NULL;
    const char *problem = NULL;
    EACH(library, space->writable_libraries)
        if (library_has_changed(*library)) problem = "a file was rewritten while it was mapped as code";
    close(space->memory);
    free_translations(space);
    free(space->regions.items);
    free(space->writable_libraries.items);
    free(space);
    return problem;
}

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
    if (start > region.start) region.offset += start - region.start, region.start = start;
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

bool read_memory(const struct space *space, uint64_t address, void *data, size_t size) {
    return pread(space->memory, data, size, address) == (ssize_t)size;
}

bool write_memory(const struct space *space, uint64_t address, const void *data, size_t size) {
    return pwrite(space->memory, data, size, address) == (ssize_t)size;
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
