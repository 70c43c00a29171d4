/* What the parts of the native mask share.
 *
 * The mask rests on one rule: only the supervisor makes memory executable. It takes PROT_EXEC out of each
 * request, and grants it for those pages of ELF files that the scan has cleared, after patching them.
 * All other pages that the program means to execute are "guarded": they keep their bytes, a jump to them
 * faults, and the supervisor then runs a checked copy of the code that was jumped to.
 *
 * A function that returns text returns why the mask cannot hold, or NULL.
 */
#include "scan.h"
#include "supervisor.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/user.h>

/* A file that some process has mapped as code. */
struct library {
    int fd;
    struct stat status;
    struct digest digest;
    const struct scan *scan; /* NULL until it is needed. */
    bool is_writable; /* Its file system lets the cell change it. */
    bool is_jvm;
};

enum region_kind {
    IN_PLACE, /* Scanned, patched and executable. */
    GUARDED,  /* Executable as far as the program knows, but not in fact. */
    TRUSTED,  /* The code cache of a JVM that has been told what the CPU is. */
    OWN,      /* The supervisor's own memory. */
};

struct region {
    uint64_t start, end;
    enum region_kind kind;
    int protection;          /* What the program asked for. */
    struct library *library; /* Set while the memory is known to hold that file's bytes. */
    uint64_t offset;         /* In the library. */
    bool is_locked;          /* Writing is turned off, since some of it has been translated. */
    bool awaits_scan;        /* It is guarded only because its library had not been scanned. */
    bool is_jvm_code;
};

/* Memory that holds translations. */
struct arena {
    uint64_t serves; /* It is for code near this address. */
    uint64_t used_end, end;
};

/* The translation that a thread entered last, and so may still be running. */
struct visit {
    const struct task *task;
    struct translation *translation;
};

/* An address space. Threads share one. */
struct space {
    int users;
    int memory;    /* /proc/PID/mem */
    uint64_t gate; /* The address of a SYSCALL instruction, through which the supervisor makes its calls. */
    LIST(struct region) regions; /* In order. They cover all memory that the program may execute. */
    LIST(struct library *) writable_libraries;
    LIST(struct arena) arenas;
    LIST(struct translation *) translations;
    LIST(struct visit) visits;
    struct translation **by_entry; /* A hash table. */
    uint64_t entries;              /* How often its guarded code has been entered. */
    uint64_t jvm_cpuid;            /* Where the JVM's generated code last ran CPUID. */
    bool trusts_jvm;
};

/* A signal's action, as the kernel takes it. */
struct signal_action {
    uint64_t handler, flags, restorer, mask;
};

/* The program's actions for the two signals that the mask itself causes. Threads share them. */
struct handlers {
    int users;
    struct signal_action on_fault, on_breakpoint;
};

/* An instruction of a translation, and the address that it stands for. */
struct origin {
    uint64_t copy, source;
};

/* Checked code that does what the guarded code from `entry` on would do. */
struct translation {
    uint64_t entry, start, end;
    uint64_t source_start, source_end;
    uint8_t *source; /* The bytes that it was made from. */
    LIST(struct origin) origins;
    bool is_withdrawn;        /* Each of its instructions now faults. */
    struct translation *next; /* In its slot of the hash table. */
};

/* The guarded code around an entry point. */
enum { WINDOW = 8 * PAGE };
struct window {
    uint64_t start, end;
    uint64_t readable_end; /* The last instruction may run on into the next page. */
    uint8_t bytes[WINDOW + 2 * DECODER_REACH];
};

/* library.c */
extern const char *stored_scans, *new_scans;
struct library *library_for(int fd);
bool scan_library(struct library *library);
bool library_has_changed(const struct library *library);

/* space.c */
struct space *new_space(pid_t tid, const struct space *parent);
const char *leave_space(struct space *space);
struct region *region_at(const struct space *space, uint64_t address);
struct region *region_from(const struct space *space, uint64_t address);
bool has_region(const struct space *space, uint64_t start, uint64_t end, enum region_kind kind);
void clear_regions(struct space *space, uint64_t start, uint64_t end);
void set_region(struct space *space, struct region region);
struct region part_of(struct region region, uint64_t start, uint64_t end);
bool read_memory(const struct space *space, uint64_t address, void *data, size_t size);
bool write_memory(const struct space *space, uint64_t address, const void *data, size_t size);
size_t read_code(const struct space *space, uint64_t address, uint8_t *code, size_t size);

/* stat_file.c. The fields are numbered as in proc(5), and are 0 if they cannot be read. */
enum { STAT_FIELDS = 52 };
int open_stat_file(pid_t tid, bool of_thread);
bool read_stat_file(int fd, uint64_t fields[STAT_FIELDS]);

/* inject.c */
long inject(struct task *task, long number, long a, long b, long c, long d);
bool protect(struct task *task, uint64_t start, uint64_t end, int protection);
uint64_t map_own_memory(struct task *task, uint64_t address, uint64_t size);

/* pages.c */
int guarded_protection(int protection);
const char *admit_mapping(struct task *task, struct region mapping);
const char *guard(struct task *task, uint64_t start, uint64_t end, int protection);
bool set_locked(struct task *task, uint64_t page, bool is_locked);

/* translate.c. Returns the code, which is to be put at translation->start. */
struct contents translate(struct translation *translation, const struct window *window, bool one_instruction);

/* guarded.c */
const char *enter_guarded_code(struct task *task, struct user_regs_struct *regs, bool *entered);
uint64_t source_address(const struct space *space, uint64_t copy);
void end_visit(struct task *task);
void withdraw_translations(struct task *task, uint64_t start, uint64_t end);
bool is_withdrawn(const struct space *space, uint64_t copy);
void free_translations(struct space *space);

/* jvm.c */
bool is_jvm_committing_code(const struct space *space, const struct user_regs_struct *regs);
const char *trust_jvm_if_ready(struct task *task, uint64_t entry);

/* cpuid.c */
bool load_cpuid_table(const char *path);
void model_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]);
bool answer_instruction(const uint8_t *code, struct user_regs_struct *regs);

/* program.c */
const char *mask_new_program(struct task *task);

/* calls.c */
const char *before_system_call(struct task *task);
const char *after_system_call(struct task *task);

/* signals.c. It sets `signal` to 0 if the signal was the mask's own. */
const char *on_native_signal(struct task *task, int *signal);
