/* The program that lists the kernels of an ELF file: its functions that use a feature above the baseline.
 *
 * It also chooses their marks, by which the supervisor sees what runs. A breakpoint in anything but an instruction
 * would damage the program, and a file may keep data among its code. So a mark may be patched only if a function
 * that is sure to be code leads to it, or if it lies in bytes that are too much like code to be anything else.
 *
 * steps.c decodes, reading.c tells a function's instructions from its data, finding.c finds the functions that no
 * table lists, and marking.c chooses the marks. The file is loaded by the native mask's own readers.
 * Calls go one way: a file uses only those that are declared above it here.
 */
#include "../native/native.h"

/* What an instruction is. isa/arch.py uses the same numbers. */
enum sort {
    BASELINE,
    UNKNOWN,  /* The table does not have it. */
    QUESTION, /* It is CPUID or XGETBV, which only ask for features. The native mask has its own use for them. */
    ODD,      /* Only an operating system runs it, or no compiler writes it. So it is more likely to be data. */
    NO_INSTRUCTION,
    FIRST_FEATURE,
};

/* One instruction. Addresses are the file's own virtual addresses, and 0 stands for none. */
struct step {
    uint32_t address;
    uint32_t target;   /* Where a direct branch or call leads. */
    uint32_t accessed; /* What it reads or writes, at a fixed address. */
    uint32_t taken;    /* An address that it uses as a value. */
    uint8_t length, sort, flow;
    bool is_padding;
};
typedef LIST(struct step) step_list;

static inline uint32_t end_of_step(const struct step *step) { return step->address + step->length; }
static inline bool is_call(const struct step *step) { return step->flow == CALL || step->flow == INDIRECT_CALL; }
static inline bool is_last(const struct step *step) {
    return step->flow == JUMP || step->flow == INDIRECT_JUMP || step->flow == RETURN || step->flow == STOP;
}

/* What is known about one address. */
enum {
    IN_CODE = 1, IN_LISTED_FUNCTION = 2,
    ENTERED = 4,  /* It is declared to be code, or sure code calls it. */
    ACCESSED = 8, /* These two are what sure code does with it. */
    TAKEN = 16,
    REACHED = 32, /* Control flow leads there from sure code, and it is in no listed function. */
    VISITED = 64, /* reading.c uses this for a moment. */
    LIKELY_CALLED = 128, /* The file's data points to it, or the program's start takes its address, as of `main`. */
};

struct survey {
    struct image image;
    uint8_t *facts; /* Indexed by address. */
};

static inline bool has_fact(const struct survey *survey, uint64_t address, int fact) {
    return address < survey->image.size && survey->facts[address] & fact;
}

/* How sure it is that a function is code, and may be patched. */
enum trust { DOUBTED, SURE, SPARED };

struct candidate {
    uint32_t start, end;
    enum trust trust;
};
typedef LIST(struct candidate) candidate_list;

/* steps.c */
bool load_feature_table(const char *path, bool is_for_arm);
struct step step_at(const struct image *image, uint32_t address);
bool only_wants_return_address(const struct image *image, uint32_t function);

/* reading.c */
uint32_t read_in_a_row(const struct survey *survey, uint32_t start, uint32_t end, step_list *steps);
bool comes_back(const struct survey *survey, const struct step *step);
bool ends_as_a_function(const struct step *steps, size_t count);
bool is_unlike_data(const struct survey *survey, const struct step *steps, size_t count, bool is_all_code);
void read_function(struct survey *survey, struct candidate function, step_list *steps);

/* finding.c */
candidate_list find_candidates(struct survey *survey);

/* marking.c. It prints a line for each kernel: its address, and the numbers of its features. */
typedef LIST(struct mark) mark_list;
uint32_t mark_kernels(struct image image, FILE *listing, mark_list *marks);
