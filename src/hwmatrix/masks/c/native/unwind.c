/* Reads the bounds of functions from .eh_frame, and their exception handlers from .gcc_except_table. */
#include "native.h"

/* DWARF's pointer encodings. */
enum { ULEB128 = 1, SIGNED = 8, SIGNED_32 = 0x0b, PC_RELATIVE = 0x10, DATA_RELATIVE = 0x30, OMITTED = 0xff };
enum { MAX_COMMON_ENTRY = 256 };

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
    add_function(image, start, end, table, STARTS_WITH_CODE);
}

/* Reads the entries that .eh_frame_hdr lists. */
void read_indexed_frames(struct image *image, uint32_t table_header) {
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

/* Tells whether a common information entry starts here: after its length, the id 0, the version 1, and "z". */
static bool is_common_entry(const struct image *image, uint64_t address) {
    return number_at(image, address + 4, 6) == ((uint64_t)'z' << 40 | 1ULL << 32);
}

/* Reads one entry after another, as a static program's own unwinder does. Returns where they end. */
static uint64_t read_row_of_frames(struct image *image, uint64_t at, uint64_t end) {
    for (uint64_t length; (length = number_at(image, at, 4)) && at + 4 + length <= end; at += 4 + length) {
        uint64_t distance = number_at(image, at + 4, 4);
        if (!is_common_entry(image, distance ? at + 4 - distance : at)) break;
        if (distance) read_function(image, at);
    }
    return at;
}

/* Reads the entries that lie anywhere in a range, for a file with no index of them. If `witness` is not 0, a row
 * of entries counts only if it describes that address. Others may belong to a file that this one holds as data. */
void search_for_frames(struct image *image, struct range range, uint64_t witness) {
    for (uint64_t at = range.start & -4; at < range.end; at += 4) {
        if (!is_common_entry(image, at) || number_at(image, at, 4) > MAX_COMMON_ENTRY) continue;
        size_t first = image->functions.count;
        at = read_row_of_frames(image, at, range.end) & -4;
        bool counts = !witness;
        for (size_t i = first; i < image->functions.count; i++)
            counts |= image->functions.items[i].start == witness;
        if (!counts) image->functions.count = first;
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
