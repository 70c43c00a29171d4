/* What the parts of the supervisor share. */
#define _GNU_SOURCE
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/user.h>

enum { MAX_WORDS = 12, AT_SYSTEM_CALL = SIGTRAP | 0x80 };

/* What QEMU is to run. */
struct program {
    char path[PATH_MAX];
    /* For a script that the kernel did not start: what takes the place of argv[0]. */
    char words[MAX_WORDS][PATH_MAX];
    int word_count;
};

/* Why a thread under the native mask is to stop when its system call returns. */
enum awaited { NOTHING, NEW_PROGRAM, CALL_RESULT };

/* A fault that a thread's own handler is dealing with. */
struct handling {
    int signal;
    uint64_t interrupted_at; /* Its stack pointer when the signal came. */
    uint64_t frame;          /* Its stack pointer at the start of the handler, or 0 until that is known. */
    bool has_begun;
    uint64_t alternate_stack, alternate_size;
    pid_t process; /* The thread's process, or 0 while the handler has made only routine calls. */
};

enum loader { OTHER_LOADER, MUSL_LOADER, FAILED_LOADER };

/* One traced thread. */
struct task {
    pid_t tid;
    bool is_process;         /* It leads its thread group. */
    bool entering_qemu;      /* It was sent to QEMU and has not arrived yet. */
    bool handling_fault;     /* QEMU has made no system call since a fault. It stops at its next. */
    struct program *foreign; /* The Arm program that its execve stands for. */
    char name[256];

    /* These are for the record. */
    struct load *loads; /* The files that it has mapped, and that the loader has yet to link. */
    enum loader loader;
    struct handling handling;
    bool has_left_a_handler;
    uint64_t guest_cpu; /* Where QEMU keeps its guest's registers. */

    /* The rest is for the native mask. */
    struct space *space;
    struct handlers *handlers;
    int early_status; /* A stop that came before its parent's fork was reported, and is still to be handled. */
    int stat_file;    /* Its /proc/PID/task/TID/stat, or 0 if that is not open yet. */
    enum awaited awaits;
    uint64_t asked_protection; /* What its call of mmap or mprotect asked for. */
    bool commits_jvm_code;     /* That call adds to a JVM's code cache. */
    bool writes_to_code;       /* Its next instruction stores to a page that holds translated code. */
    bool has_moved_on;         /* It ended or was replaced during an injected call. */
};

struct mask {
    bool native;
    const char *qemu; /* NULL in a `host` cell, and under the native mask. */
    const char *cpu;
    bool foreign; /* The cell's programs are for another architecture. */
    bool logs;    /* QEMU is to write the log that qemu_log.c reads. */
};

/* What the supervisor does for the cell's quirk. At most one field is set. */
struct quirk {
    int core;                /* Which of the allowed cores is the cell's only one, or -1. */
    int refusal;             /* The error number that new system calls get. */
    unsigned long page_size; /* The size of page that QEMU is to give. */
};
extern struct quirk quirk;
#define QEMU_LOG "/hwmatrix-qemu-log"

/* A stopped process's memory. `failed` stays set, so that one check covers many accesses. */
struct memory {
    int fd;
    bool failed;
};

/* tasks.c */
extern size_t task_count;
struct task *task_for(pid_t tid);
void forget_task(pid_t tid);
void kill_tasks(void);
void put_off(pid_t tid, int status);
pid_t next_change(int *status, int flags);
bool tasks_exceed_memory(unsigned long long bytes);

/* mask.c. A function that returns text returns what is wrong, or NULL. */
struct memory open_memory(pid_t tid);
uint64_t push_string(struct memory *memory, uint64_t *top, const char *text);
void path_for_qemu(int fd, char path[PATH_MAX]);
const char *send_to_qemu(struct task *task, const struct mask *mask);

/* foreign.c */
bool trace_execve(void);
const char *on_foreign_execve(struct task *task, const struct mask *mask);

/* qemu_crash.c. Each is for a thread of QEMU's that is stopped there. */
bool signal_is_qemus_crash(struct task *task);
bool system_call_is_qemus_crash(struct task *task);

/* native.c and calls.c */
bool load_native_mask(const char *tables, const char *stored_scans, const char *new_scans);
bool trace_code_changes(void);
const char *begin_native_task(struct task *task);
const char *inherit_native_task(struct task *parent, struct task *child);
const char *on_native_stop(struct task *task, int event, int *signal);
const char *end_native_task(struct task *task);

/* quirks.c */
bool enter_quirk(void);
void begin_quirky_program(const struct task *task);
void answer_for_quirk(const struct task *task);
void check_alignment(const struct task *task, const char *call);

/* record.c */
bool enter_record(void);
long long test_position(void);
pid_t process_of(const struct task *task);
bool replace_control_characters(char *text);
bool is_followed(const struct task *task);
void record_event(struct task *task, int event);
void record_signal(struct task *task, int signal);

/* qemu_log.c */
bool watch_qemu_log(void);
void answer_for_qemu_log(struct task *task, struct user_regs_struct *regs);
uint64_t guest_stack_pointer(const struct task *task);
bool is_qemus_own_call(const struct task *task, const struct user_regs_struct *regs);

/* loads.c */
void note_program(struct task *task);
void note_mmap(struct task *task, uint64_t address, int protection, int flags, int descriptor, uint64_t offset);
void note_mprotect(struct task *task, uint64_t address, int protection);
bool is_loading_unseen(const struct task *task);
void follow_loads(struct task *task, const struct user_regs_struct *regs);
void forget_loads(struct task *task);

/* handlers.c */
void before_signal(struct task *task, int signal, uint64_t stack_pointer);
void expect_handler(struct task *task, uint64_t frame);
void follow_stack(struct task *task, uint64_t stack_pointer);
void follow_call(struct task *task, const struct user_regs_struct *regs);
void report_caught_fault(struct task *task);

/* site.c */
void report_site(const struct task *task, uint64_t address);
