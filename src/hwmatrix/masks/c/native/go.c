/* Reads the bounds of functions from the table that Go's runtime keeps in place of unwind entries.
 *
 * The table may have no section of its own, so it is found as the runtime finds it: through the module's
 * description, a row of words in writable data. The reader knows the layouts of Go 1.5 and later.
 */
#include "native.h"

/* The places of a module's fields, in words, and of a function's, in bytes. A slice takes three words. */
static const struct layout {
    uint32_t magic;
    uint8_t entry_size; /* An entry of 8 bytes is an address, and one of 4 is a distance from `text`. */
    uint8_t names, files, file_names, values, records, index, first, last, text;
    uint8_t name, stack_sizes, file_numbers, unit;
} LAYOUTS[] = {
    {0xfffffffb, 8, 0, 6, 0, 0, 0, 3, 10, 11, 12, 8, 20, 24, 0},      /* Go 1.5 */
    {0xfffffffa, 8, 1, 4, 7, 10, 13, 16, 20, 21, 22, 8, 20, 24, 36},  /* Go 1.16 */
    {0xfffffff0, 4, 1, 4, 7, 10, 13, 16, 20, 21, 22, 4, 16, 20, 32},  /* Go 1.18 */
    {0xfffffff1, 4, 1, 4, 7, 10, 13, 16, 20, 21, 22, 4, 16, 20, 32},  /* Go 1.20 */
};

enum { MAX_NAME = 1024, MAX_INERT = 64 };

struct module {
    const struct image *image;
    const struct layout *layout;
    uint64_t address;
    struct contents root; /* What the paths of the standard library start with. Its bytes are NULL if unknown. */
};

static uint64_t field(const struct module *module, unsigned place) {
    return number_at(module->image, module->address + 8 * place, 8);
}

/* Each row of the index has where a function starts, and then where its record is. A last row has the end. */
static uint64_t index_cell(const struct module *module, uint64_t row, unsigned column) {
    unsigned size = module->layout->entry_size;
    return number_at(module->image, field(module, module->layout->index) + (2 * row + column) * size, size);
}

static uint64_t start_of(const struct module *module, uint64_t row) {
    return index_cell(module, row, 0) + (module->layout->entry_size == 4 ? field(module, module->layout->text) : 0);
}

static uint64_t function_count(const struct module *module) {
    return number_at(module->image, field(module, 0) + 8, 4);
}

static bool is_consistent(const struct module *module) {
    const struct layout *layout = module->layout;
    uint64_t count = function_count(module);
    return count && field(module, layout->index + 1) == count + 1 &&
           field(module, layout->first) == start_of(module, 0) &&
           field(module, layout->last) == start_of(module, count);
}

static uint64_t smallest_instruction(const struct image *image) { return image->is_for_arm ? 4 : 1; }

/* After the magic number come two zeros, the size of the smallest instruction, and that of a pointer. */
static uint64_t expected_header(const struct module *module) {
    return 8ULL << 56 | smallest_instruction(module->image) << 48 | module->layout->magic;
}

static bool find_module(struct module *module) {
    const struct image *image = module->image;
    EACH(range, image->writable)
        for (module->address = range->start & -8; module->address < range->end; module->address += 8) {
            uint64_t header = number_at(image, field(module, 0), 8);
            for (size_t i = 0; i < sizeof LAYOUTS / sizeof *LAYOUTS; i++) {
                module->layout = LAYOUTS + i;
                if (header == expected_header(module) && is_consistent(module)) return true;
            }
        }
    return false;
}

/* A table of values is a row of pairs: a change of the value, and for how many bytes of code it then holds.
 * Returns how many bytes it covers, or more than `limit`. */
static uint64_t bytes_covered(struct reader values, uint64_t limit) {
    uint64_t size = 0;
    while ((read_varying(&values) || !size) && size <= limit) {
        uint32_t step = read_varying(&values);
        if (!step) return 0;
        size += step * smallest_instruction(values.image);
    }
    return size;
}

static struct contents text_at(const struct image *image, uint64_t address) {
    if (address >= image->size) return (struct contents){image->bytes, 0};
    size_t room = image->size - address < MAX_NAME ? image->size - address : MAX_NAME;
    return (struct contents){image->bytes + address, strnlen((const char *)image->bytes + address, room)};
}

static bool starts_with(struct contents text, const char *start) {
    return text.size >= strlen(start) && !memcmp(text.bytes, start, strlen(start));
}

static bool ends_with(struct contents text, const char *end) {
    return text.size >= strlen(end) && !memcmp(text.bytes + text.size - strlen(end), end, strlen(end));
}

static struct contents source_file(const struct module *module, uint64_t record) {
    const struct image *image = module->image;
    const struct layout *layout = module->layout;
    struct reader numbers = {image, field(module, layout->values) + number_at(image, record + layout->file_numbers, 4)};
    uint64_t number = read_varying(&numbers) / 2 - 1; /* The value starts at -1, and its lowest bit is the sign. */
    if (layout->unit) number += number_at(image, record + layout->unit, 4);
    uint64_t name = number_at(image, field(module, layout->files) + 4 * number, 4);
    return text_at(image, field(module, layout->file_names) + name);
}

static uint64_t record_of(const struct module *module, uint64_t row) {
    return field(module, module->layout->records) + index_cell(module, row, 1);
}

static bool has_row(const struct module *module, uint64_t row) {
    return row < function_count(module) && index_cell(module, row, 1) &&
           start_of(module, row) <= start_of(module, row + 1);
}

static struct contents function_name(const struct module *module, uint64_t record) {
    uint64_t name = number_at(module->image, record + module->layout->name, 4);
    return text_at(module->image, field(module, module->layout->names) + name);
}

/* The file of the runtime's main function shows where the standard library lay when the program was built. */
static void find_standard_library(struct module *module) {
    static const char MAIN_FILE[] = "runtime/proc.go";
    for (uint64_t row = 0; has_row(module, row); row++) {
        if (!starts_with(function_name(module, record_of(module, row)), "runtime.main")) continue;
        struct contents file = source_file(module, record_of(module, row));
        if (ends_with(file, MAIN_FILE)) module->root = (struct contents){file.bytes, file.size - strlen(MAIN_FILE)};
        return;
    }
}

static bool is_in_standard_library(const struct module *module, struct contents file) {
    static const char *const FOLDERS[] = {"runtime/", "internal/", "crypto/", "math/", "hash/", "vendor/golang.org/x/"};
    struct contents root = module->root;
    if (!root.bytes || file.size < root.size || memcmp(file.bytes, root.bytes, root.size)) return false;
    for (size_t i = 0; i < sizeof FOLDERS / sizeof *FOLDERS; i++)
        if (starts_with((struct contents){file.bytes + root.size, file.size - root.size}, FOLDERS[i])) return true;
    return false;
}

/* Go's compiler puts no data among instructions. Nor does the standard library's assembly, but for some markers,
 * which jump over their own bytes. In other assembly, even a whole "function" may be a table. */
static void read_go_function(struct image *image, const struct module *module, uint64_t row) {
    const struct layout *layout = module->layout;
    uint64_t start = start_of(module, row), room = start_of(module, row + 1) - start, record = record_of(module, row);
    uint64_t stack_sizes = number_at(image, record + layout->stack_sizes, 4);
    if (!stack_sizes || start >= image->size || room > image->size - start) return; /* It is not Go's own code. */
    uint64_t size = bytes_covered((struct reader){image, field(module, layout->values) + stack_sizes}, room);
    if (size > room) return;

    struct contents file = source_file(module, record);
    bool is_compiled = ends_with(file, ".go") || ends_with(file, "<autogenerated>");
    bool is_standard = !is_compiled && is_in_standard_library(module, file);
    bool is_marker = is_standard && ends_with(file, "/boring/sig/sig_amd64.s");
    if (is_marker && image->inert.count < MAX_INERT) APPEND(image->inert, (struct range){start, start + size});
    add_function(image, start, start + size, 0, is_compiled || (is_standard && !is_marker) ? ONLY_CODE : ANYTHING);
}

/* Returns where the table lies. It holds many numbers that look like addresses of code. */
struct range read_go_functions(struct image *image) {
    struct module module = {image};
    if (!find_module(&module)) return (struct range){0};
    find_standard_library(&module);
    for (uint64_t row = 0; has_row(&module, row); row++) read_go_function(image, &module, row);
    unsigned records = module.layout->records;
    return (struct range){field(&module, 0), field(&module, records) + field(&module, records + 1)};
}

/* Keeps patches out of the code that Go checks in FIPS 140 mode, if the program was built with that as its default. */
void spare_checked_go_code(struct image *image, struct range build_information, uint64_t fips_information) {
    enum { CODE_START = 56, CODE_END = 64 };
    uint32_t size = build_information.end - build_information.start;
    if (!turns_go_fips_on(image->bytes + build_information.start, size)) return;
    uint64_t start = number_at(image, fips_information + CODE_START, 8);
    uint64_t end = number_at(image, fips_information + CODE_END, 8);
    EACH(function, image->functions) function->may_hold_data |= function->end > start && function->start < end;
}

/* A scan serves every run of a file, so it cannot allow for a mode that the environment turns on. */
const char *before_new_environment(int memory, uint64_t variables) {
    for (uint64_t variable; read_at(memory, variables, &variable, sizeof variable) && variable; variables += 8) {
        char text[MAX_NAME] = "";
        if (pread(memory, text, sizeof text - 1, variable) < 0 || strncmp(text, "GODEBUG=", 8)) continue;
        if (turns_go_fips_on(text, strlen(text))) return "GODEBUG has Go check a hash of its own code";
    }
    return NULL;
}
