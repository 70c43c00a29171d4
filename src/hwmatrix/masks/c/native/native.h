/* The native mask: it runs a program on the real CPU, and yet makes it meet only what the model has.
 *
 * The mask rests on one rule: only the supervisor makes memory executable. It takes PROT_EXEC out of each
 * request, and grants it for those pages of ELF files that the scan has cleared, after patching them.
 * All other pages that the program means to execute are "guarded": they keep their bytes, a jump to them
 * faults, and the supervisor then runs a checked copy of the code that was jumped to.
 *
 * native.c has the hooks. scan.c judges a file's pages. translate.c makes the copies, which are called
 * translations, doors.c links them, and guarded.c decides when to make one. Calls go one way:
 * a file uses only the supervisor, and those files that are declared above it here.
 */
#include "../supervisor/supervisor.h"

/* The decoder may read this many bytes, though no instruction is longer than MAX_LENGTH. */
enum { MAX_LENGTH = 15, DECODER_REACH = 32 };

/* What the mask does with an instruction. masks/native/instructions.py uses the same numbers. */
enum action {
    RUN,     /* The model has it. */
    TRAP,    /* The model lacks it, or it is unknown. */
    ANSWER,  /* It is CPUID or XGETBV, which the supervisor answers. */
    WEAKEN,  /* It is LZCNT or TZCNT, which the model runs as BSR or BSF. */
    INVALID, /* No CPU runs it in 64-bit mode. */
};

/* Where control goes after an instruction. */
enum flow {
    NEXT,
    JUMP,
    BRANCH,
    COUNTED_BRANCH, /* LOOP and JRCXZ, which have only a short form. */
    CALL,
    INDIRECT_JUMP,
    INDIRECT_CALL,
    RETURN,
    KERNEL, /* A system call or a breakpoint, which may or may not come back. */
    STOP,
};

/* The bytes that replace a part of an instruction, for TRAP, ANSWER and WEAKEN. */
enum { INVALID_OPCODE = 0x06, IDLE_PREFIX = 0x3e };

struct instruction {
    uint8_t length, action, flow;
    uint8_t opcode_at, modrm_at, displacement_at, repeat_at; /* Offsets into the instruction. */
    bool rip_relative, is_padding;
    int32_t displacement;
    int64_t immediate; /* For a direct branch, the distance from the next instruction. */
};

/* What the table that lists a function promises about its bytes. */
enum content {
    STARTS_WITH_CODE,
    ONLY_CODE, /* It is one row of instructions. */
    ANYTHING,  /* It is data if its address is taken. */
};

/* A range of code that the unwind table or Go's table describes. Addresses are the file's own virtual addresses. */
struct function {
    uint32_t start, end;
    uint32_t landing_pads; /* The address of its exception table, or 0. */
    uint8_t content;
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
    uint64_t entry_point;
    bool has_fixed_address, is_for_arm;
    bool has_code_out_of_reach; /* It lies so far into the file that `code_segments` leaves it out. */
    LIST(Elf64_Phdr) code_segments;
    LIST(struct range) code;  /* Executable sections. */
    LIST(struct range) inert; /* The linker's tables and Go's markers, which lie among code but never run. */
    LIST(struct range) filled, writable; /* What the file fills of each segment, and of each with writable data. */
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

/* A file that some process has mapped as code. */
struct library {
    int fd;
    struct stat status;
    struct digest digest;
    const struct scan *scan; /* NULL until it is needed. */
    bool is_writable; /* Its file system lets the cell change it. */
    bool is_jvm;
    uint64_t unscanned_entries;
    struct watched *watched; /* NULL unless its kernels are watched. */
};

enum region_kind {
    IN_PLACE, /* Scanned, patched and executable. */
    GUARDED,  /* Executable as far as the program knows, but not in fact. */
    TRUSTED,  /* The code cache of a JVM that has been told what the CPU is. */
    VDSO,     /* The kernel's code. On a machine of the model, the kernel would have fitted it to that. */
    OWN,      /* The supervisor's own memory. */
};

struct region {
    uint64_t start, end;
    enum region_kind kind;
    int protection;          /* What the program asked for. */
    struct library *library; /* Set while the memory is known to hold that file's bytes. */
    uint64_t offset;         /* In the library. */
    bool is_locked;          /* Writing is turned off, since some of it has been translated. */
    uint32_t unlockings;     /* How often a store has made it writable again. */
    bool awaits_scan;        /* It is guarded only because its library had not been scanned. */
    bool is_deferred;        /* It is guarded only until a thread first comes to it. */
    bool is_jvm_code;
};

/* Memory that a process has at `start`, and that the supervisor writes through `view`. */
struct shared {
    uint64_t start, size;
    uint8_t *view;
};

/* Memory that holds translations. */
struct arena {
    struct shared memory;
    uint64_t serves; /* It is for code near this address. */
    uint64_t used;
    LIST(struct translation *) translations; /* In order. */
};

/* A translation that may run. Its range is repeated here, since each change to code searches these. */
struct live {
    uint64_t source_start, source_end;
    struct translation *translation;
};

/* An address space. Threads share one. */
struct space {
    int users;
    int memory;    /* /proc/PID/mem */
    int page_map;  /* /proc/PID/pagemap, or 0 if that is not open yet. */
    uint64_t gate; /* The address of a SYSCALL instruction, through which the supervisor makes its calls. */
    LIST(struct region) regions; /* In order. They cover all memory that the program may execute. */
    LIST(struct library *) writable_libraries;
    LIST(struct arena) arenas;
    LIST(struct live) live;
    struct doors *doors; /* NULL until it first enters guarded code. */
    uint64_t withdrawals; /* How many translations have been withdrawn. */
    uint64_t repeated_entries, needless_entries, checked_at_tick; /* guarded.c counts these. */
    uint64_t jvm_stub; /* Where the JVM's generated code was entered that first ran CPUID. */
    bool trusts_jvm, translates_jvm;
};

/* The program's actions for the two signals that the mask itself causes. Threads share them. */
struct handlers {
    int users;
    struct signal_action on_fault, on_breakpoint;
    bool expects_death; /* A SIGSEGV has been let through that has no handler. */
};

/* Why a thread is to stop when its system call returns. */
enum awaited { NOTHING, NEW_PROGRAM, CALL_RESULT };

/* What the mask knows about a thread. It is the `state` of its task. */
struct thread {
    struct task *task;
    pid_t tid;
    struct space *space;
    struct handlers *handlers;
    enum awaited awaits;
    uint64_t asked_protection; /* What its call of mmap or mprotect asked for. */
    bool commits_jvm_code;     /* That call adds to a JVM's code cache. */
    bool writes_to_code;       /* Its next instruction stores to a page that holds translated code. */
    uint64_t scratch;          /* The address of the words in which a lookup saves registers, or 0. */
    uint64_t seen_withdrawals; /* The count of its space when it last came upon a withdrawn translation. */
    int waits;                 /* How often its fault has been put off until another thread's is handled. */
    struct {
        uint64_t rip, scratch; /* Where it is to begin, and its parent's GS, until its first stop. */
    } birth;
};

/* How far a thread in a translation has come with the original instruction. */
enum stage {
    AT_SOURCE,     /* It has not begun it. */
    TARGET_LOADED, /* As above, but its own RAX and RCX are in its scratch words. */
    CHECKING,      /* The same, while it compares the original with what was translated. */
    LOOKING_UP,    /* It has done all but the jump to RAX, and its own RAX and RCX are in its scratch words. */
    UNSETTLED,     /* It is halfway, and has to go on. */
    /* It has not begun it, and its own value of this register is in its scratch words. */
    WITHOUT_RBP, WITHOUT_RSI, WITHOUT_RDI,
};

/* What the code of a translation stands for, from an offset on. */
struct origin {
    uint64_t source;
    uint32_t at;
    uint8_t stage, first_byte;
    bool is_mark; /* The code is only a breakpoint for coverage. */
};

/* The way to the translations of an address. */
struct door {
    uint64_t address, copy; /* The copy lies in `linked`. */
    struct translation *linked, *lone;
    uint32_t next; /* The number of the next door in the supervisor's own hash table. */
    bool is_open, is_listed;
};

/* Checked code that does what the original from `entry` on would do. A linked one is entered and left through
 * doors. A lone one needs no scratch words, and is entered only by the supervisor. */
struct translation {
    uint64_t entry, start;
    uint8_t *code; /* Where the supervisor sees `start`. */
    uint64_t end, source_start, source_end;
    uint8_t *source; /* The bytes that it was made from, unless a file has them. */
    LIST(struct origin) origins;
    LIST(struct door *) entrances;
    bool is_live, checks_itself;
    uint64_t withdrawn_at; /* The count of its space when it was last withdrawn, or 0. */
};

/* The code around an entry point. */
enum { WINDOW = 4 * PAGE };
struct window {
    uint64_t start, end;
    uint64_t readable_end; /* The last instruction may run on into the next page. */
    bool is_vdso;
    bool can_change_unseen; /* Each block of a linked translation then first compares the original. */
    uint8_t bytes[WINDOW + MAX_LENGTH + 2 * DECODER_REACH];
    bool is_marked[WINDOW]; /* Each is set for an instruction that coverage waits for. */
};

/* decode.c. The digest of the loaded table is a part of the name of each stored scan. */
extern uint64_t instruction_table_digest;
bool load_instruction_table(const char *path);
bool is_prefix(uint8_t byte);
struct instruction decode(const uint8_t *code);
static inline bool is_direct(enum flow flow) { return flow >= JUMP && flow <= CALL; }
static inline bool needs_patch(enum action action) { return action != RUN && action != INVALID; }

/* functions.c. A reader is a position in an image. Whatever lies outside the image reads as zero, and so do its
 * gaps, which may be vast. So a table ends at an entry of zeros, whatever size it claims. */
struct reader {
    const struct image *image;
    uint64_t at;
};
static inline uint64_t number_at(const struct image *image, uint64_t address, unsigned size) {
    uint64_t value = 0;
    if (address < image->size) memcpy(&value, image->bytes + address, sizeof value);
    return size < sizeof value ? value & ((1ULL << 8 * size) - 1) : value;
}
uint64_t read_fixed(struct reader *reader, unsigned size);
uint64_t read_varying(struct reader *reader);
void add_function(struct image *image, uint64_t start, uint64_t end, uint64_t landing_pads, enum content content);
void order_functions(struct image *image);
struct function *function_at(const struct image *image, uint32_t address);

/* unwind.c */
void read_indexed_frames(struct image *image, uint32_t table_header);
void search_for_frames(struct image *image, struct range range, uint64_t witness);
void read_landing_pads(const struct image *image, const struct function *function, address_list *pads);

/* go.c */
struct range read_go_functions(struct image *image);
void spare_checked_go_code(struct image *image, struct range build_information, uint64_t fips_information);
const char *before_new_environment(int memory, uint64_t variables);

/* image.c */
bool load_image(struct image *image, int fd, struct contents file);
void free_image(struct image *image);

/* scan.c. A file that is not a sound x86-64 ELF file gets a scan in which no page runs in place. */
struct scan *scan_file(int fd, struct contents file);

/* library.c */
struct library *library_for(int fd);
bool is_scan_due(struct library *library, uint64_t code_size);
bool scan_library(struct library *library);
bool library_has_changed(const struct library *library);

/* space.c */
struct region *region_at(const struct space *space, uint64_t address);
struct region *region_from(const struct space *space, uint64_t address);
bool has_region(const struct space *space, uint64_t start, uint64_t end, enum region_kind kind);
void clear_regions(struct space *space, uint64_t start, uint64_t end);
void set_region(struct space *space, struct region region);
struct region part_of(struct region region, uint64_t start, uint64_t end);
struct mapping mapping_of(const struct region *region);
size_t read_code(const struct space *space, uint64_t address, uint8_t *code, size_t size);
long inject(struct thread *thread, long number, long a, long b, long c, long d);
bool protect(struct thread *thread, uint64_t start, uint64_t end, int protection);
uint64_t map_own_memory(struct thread *thread, uint64_t address, uint64_t size, int protection, int flags, int fd);

/* doors.c. A place is an address in the process. Each SAVED_ is an offset into scratch words. */
enum { DOORS_SIZE = 64 << 20, SAVED_RAX = 0, SAVED_RCX = 8, SAVED_OTHER = 16, HALT = 0xf4 };
struct doors *new_doors(struct shared memory);
void free_doors(struct doors *doors);
bool has_room_for_doors(const struct doors *doors, size_t count);
struct door *find_door(struct doors *doors, uint64_t address);
struct door *door_for(struct doors *doors, uint64_t address);
void list_door(struct doors *doors, struct door *door);
void open_door(struct doors *doors, struct door *door);
void close_door(struct doors *doors, struct door *door);
void let_out(struct doors *doors, struct door *door);
bool keeps_threads(const struct doors *doors);
void set_keeping(struct doors *doors, bool keeps_threads);
uint32_t table_place(const struct doors *doors);
uint32_t slot_place(const struct doors *doors, const struct door *door);
uint32_t address_place(const struct doors *doors, const struct door *door);
bool origin_in_doors(const struct doors *doors, uint64_t place, struct origin *origin);
uint64_t take_scratch(struct doors *doors);
void give_back_scratch(struct doors *doors, uint64_t scratch);
void restore_from_scratch(const struct doors *doors, uint64_t scratch, enum stage stage, struct user_regs_struct *regs);

/* translate.c. An instruction yields at most MAX_EXPANSION bytes, with the exits that it leads to. Without doors,
 * the translation is a lone one. `allowance` is how many instructions it may copy. */
enum { MAX_INSTRUCTIONS = 2048, MAX_EXPANSION = 256, MAX_TRANSLATION = MAX_INSTRUCTIONS * MAX_EXPANSION };
bool changes_gs(const uint8_t *code, const struct instruction *instruction);
void translate(struct translation *translation, const struct window *window, struct doors *doors, int allowance);

/* copies.c */
bool prepare_doors(struct thread *thread);
struct translation *add_translation(struct thread *thread, uint64_t entry, const struct window *window,
                                    bool is_linked, int allowance);
void make_live(struct space *space, struct translation *translation);
void withdraw_translations(struct space *space, uint64_t start, uint64_t end);
const struct translation *translation_at(const struct space *space, uint64_t copy);
bool find_origin(const struct space *space, uint64_t copy, struct origin *origin);
bool take_copied_breakpoint(struct space *space, uint64_t copy);
bool leave_copy(const struct thread *thread, struct user_regs_struct *regs);
void free_translations(struct space *space);

/* pages.c */
int guarded_protection(int protection);
const char *admit_mapping(struct thread *thread, struct region mapping);
const char *admit_deferred(struct thread *thread, struct region region, uint64_t address);
const char *guard(struct thread *thread, uint64_t start, uint64_t end, int protection);

/* guarded.c */
bool set_locked(struct thread *thread, uint64_t page, bool is_locked);
const char *admit_if_due(struct thread *thread, uint64_t address, bool *has_admitted);
const char *enter_guarded_code(struct thread *thread, struct user_regs_struct *regs, bool *entered);
const char *go_on_after_halt(struct thread *thread, struct user_regs_struct *regs, bool *is_own);

/* jvm.c */
bool is_jvm_committing_code(const struct thread *thread, struct user_regs_struct regs);
const char *trust_jvm_if_ready(struct thread *thread, uint64_t entry);

/* cpuid.c */
bool load_cpuid_table(const char *path);
void model_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]);
bool answer_instruction(const uint8_t *code, struct user_regs_struct *regs);

/* kernel.c */
bool filter_cpu_calls(void);
const char *answer_cpu_call(const struct thread *thread, struct user_regs_struct *regs);

/* program.c */
const char *mask_new_program(struct thread *thread);

/* calls.c */
bool trace_code_changes(void);
const char *before_system_call(struct thread *thread);
const char *after_system_call(struct thread *thread);

/* signals.c. It sets `signal` to 0 if the signal was the mask's own. */
const char *on_native_signal(struct thread *thread, int *signal);
