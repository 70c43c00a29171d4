/* The scan of an ELF file, which says for each page whether it may run in place, and with which patches. */
#define _GNU_SOURCE
#include "decode.h"
#include "file.h"

#include <elf.h>

/* A range of code that the unwind table describes. Addresses are the file's own virtual addresses. */
struct function {
    uint32_t start, end;
    uint32_t landing_pads; /* The address of its exception table, or 0. */
    bool jumps_indirectly;
    bool computes_jumps; /* It also takes the address of one of its own labels. */
    bool may_hold_data; /* Something refers to its body, so no byte of it may be changed. */
};

struct range {
    uint32_t start, end;
    bool is_stubs; /* It is a procedure linkage table, which holds nothing but instructions. */
};

typedef LIST(uint32_t) address_list;

/* An ELF file, laid out in memory as the loader would, and what its headers say. */
struct image {
    const uint8_t *bytes; /* Indexed by virtual address. Gaps read as zeros. */
    uint32_t size;
    bool has_fixed_address;
    LIST(Elf64_Phdr) code_segments;
    LIST(struct range) code;  /* Executable sections. */
    LIST(struct range) inert; /* The linker's own tables, which may share a page with code but never run. */
    LIST(struct function) functions; /* In order. */
    address_list entries;  /* Addresses that the file declares to be code. */
    address_list pointers; /* Addresses in code that the file's data holds. They may be code or data. */
};

/* A patch is a file offset shifted left by 2, above the action that it stands for. */
static inline uint32_t patch_offset(uint32_t patch) { return patch >> 2; }
static inline uint8_t patch_byte(uint32_t patch) {
    return (patch & 3) == TRAP ? INVALID_OPCODE : (patch & 3) == ANSWER ? BREAKPOINT : IDLE_PREFIX;
}

/* The result of a scan, as it is stored. The patches are in order, and one byte for each page of the file
 * follows them, which is 1 if that page may run in place. */
struct scan {
    struct digest checksum; /* Of all that follows it. */
    uint32_t patch_count, page_count;
    uint32_t patches[];
};

static inline size_t scan_size(const struct scan *scan) {
    return sizeof *scan + (size_t)scan->patch_count * 4 + scan->page_count;
}
static inline bool runs_in_place(const struct scan *scan, uint64_t offset) {
    return offset / PAGE < scan->page_count && ((uint8_t *)(scan->patches + scan->patch_count))[offset / PAGE];
}

/* What is known about one address of an image. */
enum {
    /* `shapes` caches the decoded instruction: its length, its action, and whether its flow is not NEXT. */
    SHAPE_LENGTH = 15, SHAPE_ACTION_SHIFT = 4, SHAPE_TURNS = 128,
    /* `facts` holds its certainty and these flags. */
    CERTAINTY = 3, IN_CODE = 4, IN_FUNCTION = 8, STARTS_FUNCTION = 16, REFERENCED = 32,
};

/* How sure it is that an instruction starts at an address. */
enum certainty {
    UNKNOWN,
    POSSIBLE, /* Its address is taken, so it may as well be data. */
    LIKELY,   /* Control flow leads there, but no unwind entry confirms it. */
    CERTAIN,
};

struct analysis {
    struct image image;
    uint8_t *shapes, *facts; /* Each is indexed by address. */
};

static inline enum certainty certainty_at(const struct analysis *analysis, uint32_t address) {
    return analysis->facts[address] & CERTAINTY;
}

static inline bool has_fact(const struct analysis *analysis, uint64_t address, int fact) {
    return address < analysis->image.size && analysis->facts[address] & fact;
}

/* A possible jump table, whose entries are distances from `base`. */
struct table {
    uint32_t address, base;
};

/* The state of one thread. Threads share the arrays of the analysis, where they only ever add knowledge. */
struct worker {
    struct analysis *analysis;
    size_t *next_function;
    void (*visit)(struct worker *, struct function *);
    address_list roots[CERTAIN + 1]; /* The addresses that are still to be followed, by certainty. */
    LIST(struct table) tables;
};

/* image.c */
bool load_image(struct image *image, int fd, struct contents file);
void free_image(struct image *image);
bool is_code(const struct image *image, uint64_t address);

/* unwind.c */
void read_functions(struct image *image, uint32_t table_header);
void read_landing_pads(const struct image *image, const struct function *function, address_list *pads);
struct function *function_at(const struct image *image, uint32_t address);

/* references.c */
uint64_t note_references(struct worker *worker, uint32_t address, const struct instruction *instruction);
void read_table(struct worker *worker, struct table table);
void sort_pointers(struct worker *worker);

/* reach.c */
void find_instructions(struct analysis *analysis);
uint8_t shape_of(const struct instruction *instruction);

/* scan.c. A file that is not a sound x86-64 ELF file gets a scan in which no page runs in place. */
struct scan *scan_file(int fd, struct contents file);
