/* Keeps an image's list of functions, and reads the numbers that the tables of functions are made of. */
#include "native.h"

uint64_t read_fixed(struct reader *reader, unsigned size) {
    reader->at += size;
    return number_at(reader->image, reader->at - size, size);
}

uint64_t read_varying(struct reader *reader) {
    uint64_t value = 0, byte = 0x80;
    for (unsigned shift = 0; byte & 0x80 && shift < 64; shift += 7)
        value |= ((byte = read_fixed(reader, 1)) & 0x7f) << shift;
    return value;
}

/* A function counts only if it lies within one section of code. */
void add_function(struct image *image, uint64_t start, uint64_t end, uint64_t landing_pads, enum content content) {
    if (landing_pads >= image->size) landing_pads = 0;
    EACH(range, image->code)
        if (range->start <= start && start < end && end <= range->end && !range->is_stubs) {
            APPEND(image->functions, (struct function){start, end, landing_pads, content});
            return;
        }
}

static int by_bounds(const void *a, const void *b) {
    const struct function *first = a, *second = b;
    int64_t difference = (int64_t)first->start - second->start;
    if (!difference) difference = (int64_t)first->end - second->end;
    return (difference > 0) - (difference < 0);
}

/* Sorts the functions, and drops each that overlaps the one before it. */
void order_functions(struct image *image) {
    struct function *items = image->functions.items;
    size_t count = image->functions.count, sorted = 1, kept = 0;
    while (sorted < count && items[sorted - 1].start <= items[sorted].start) sorted++;
    if (sorted < count) qsort(items, count, sizeof *items, by_bounds);
    for (size_t i = 0; i < count; i++)
        if (!kept || items[i].start >= items[kept - 1].end) items[kept++] = items[i];
    image->functions.count = kept;
}

struct function *function_at(const struct image *image, uint32_t address) {
    size_t low = 0, high = image->functions.count;
    while (low < high) {
        struct function *middle = image->functions.items + (low + high) / 2;
        if (address < middle->start)
            high = middle - image->functions.items;
        else if (address >= middle->end)
            low = middle - image->functions.items + 1;
        else
            return middle;
    }
    return NULL;
}
