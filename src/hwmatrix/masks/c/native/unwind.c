/* Reads the bounds of functions from .eh_frame, and their exception handlers from .gcc_except_table. */
#include "native.h"

/* DWARF's pointer encodings. */
enum { ULEB128 = 1, SIGNED = 8, SIGNED_32 = 0x0b, PC_RELATIVE = 0x10, DATA_RELATIVE = 0x30, OMITTED = 0xff };

/* A position in the image. Whatever lies outside the image reads as zero, and so do its gaps, which may be
 * vast. So a table ends at an entry of zeros, whatever size it claims. */
struct reader {
    const struct image *image;
    uint64_t at;
};

static uint64_t read_fixed(struct reader *reader, unsigned size) {
    uint64_t value = 0;
    if (reader->at < reader->image->size) memcpy(&value, reader->image->bytes + reader->at, size);
    reader->at += size;
    return value;
}

static uint64_t read_varying(struct reader *reader) {
    uint64_t value = 0, byte = 0x80;
    for (unsigned shift = 0; byte & 0x80 && shift < 64; shift += 7)
        value |= ((byte = read_fixed(reader, 1)) & 0x7f) << shift;
    return value;
}

static uint64_t read_encoded(struct reader *reader, unsigned encoding) {
    static const unsigned sizes[8] = {8, 0, 2, 4, 8, 8, 8, 8};
    uint64_t place = reader->at;
    unsigned size = sizes[encoding & 7];
    uint64_t value = size ? read_fixed(reader, size) : read_varying(reader);
    if (size && encoding & SIGNED) value = (int64_t)(value << (64 - 8 * size)) >> (64 - 8 * size);
    return value && (encoding & 0x70) == PC_RELATIVE ? place + value : value;
}

/* What a common information entry says about the frame descriptions that share it. */
struct conventions {
    unsigned address_encoding, table_encoding;
    bool is_signal_frame;
};

static struct conventions read_conventions(struct reader reader) {
    struct conventions conventions = {0, OMITTED};
    char letters[8] = "";
    reader.at += 9; /* The length, the id and the version. */
    for (size_t i = 0; i < sizeof letters - 1 && (letters[i] = read_fixed(&reader, 1)); i++) continue;
    if (letters[0] != 'z') return conventions;
    for (int i = 0; i < 4; i++) read_varying(&reader); /* Two alignments, the return column, and a length. */
    for (char *letter = letters + 1; *letter; letter++) {
        if (*letter == 'R') conventions.address_encoding = read_fixed(&reader, 1);
        if (*letter == 'L') conventions.table_encoding = read_fixed(&reader, 1);
        if (*letter == 'P') read_encoded(&reader, read_fixed(&reader, 1));
        if (*letter == 'S') conventions.is_signal_frame = true;
    }
    return conventions;
}

static void read_function(struct image *image, uint64_t description) {
    struct reader reader = {image, description + 4};
    uint64_t common = description + 4 - read_fixed(&reader, 4);
    struct conventions conventions = read_conventions((struct reader){image, common});
    uint64_t start = read_encoded(&reader, conventions.address_encoding);
    uint64_t end = start + read_encoded(&reader, conventions.address_encoding & 0x0f), table = 0;
    if (conventions.table_encoding != OMITTED && read_varying(&reader))
        table = read_encoded(&reader, conventions.table_encoding);
    start += conventions.is_signal_frame; /* glibc starts such an entry one byte before the code. */

    size_t count = image->functions.count;
    if (start >= end || (count && start < image->functions.items[count - 1].end)) return;
    EACH(range, image->code)
        if (range->start <= start && end <= range->end && !range->is_stubs) {
            APPEND(image->functions, (struct function){start, end, table < image->size ? table : 0});
            return;
        }
}

void read_functions(struct image *image, uint32_t table_header) {
    struct reader reader = {image, table_header};
    unsigned version = read_fixed(&reader, 1), frames_encoding = read_fixed(&reader, 1);
    unsigned count_encoding = read_fixed(&reader, 1), entry_encoding = read_fixed(&reader, 1);
    if (version != 1 || entry_encoding != (DATA_RELATIVE | SIGNED_32)) return;
    read_encoded(&reader, frames_encoding);
    for (uint64_t count = read_encoded(&reader, count_encoding); count; count--) {
        reader.at += 4;
        uint64_t distance = read_encoded(&reader, SIGNED_32);
        if (!distance) return;
        read_function(image, table_header + distance);
    }
}

void read_landing_pads(const struct image *image, const struct function *function, address_list *pads) {
    struct reader reader = {image, function->landing_pads};
    if (!function->landing_pads || read_fixed(&reader, 1) != OMITTED) return;
    if (read_fixed(&reader, 1) != OMITTED) read_varying(&reader);
    unsigned encoding = read_fixed(&reader, 1);
    uint64_t size = read_varying(&reader), end = reader.at + size;
    while (reader.at < end) {
        uint64_t calls_start = read_encoded(&reader, encoding), calls_size = read_encoded(&reader, encoding);
        uint64_t pad = read_encoded(&reader, encoding);
        read_varying(&reader);
        if (!(calls_start | calls_size | pad) || pad >= function->end - function->start) return;
        if (pad) APPEND(*pads, function->start + pad);
    }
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
