/* What the parts of the supervisor share. */
#define _GNU_SOURCE
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { MAX_WORDS = 12 };

/* What QEMU is to run. */
struct program {
    char path[PATH_MAX];
    /* For a script that the kernel did not start: what takes the place of argv[0]. */
    char words[MAX_WORDS][PATH_MAX];
    int word_count;
};

/* One traced thread. */
struct task {
    pid_t tid;
    bool is_process;         /* It leads its thread group. */
    bool entering_qemu;      /* It was sent to QEMU and has not arrived yet. */
    bool handling_fault;     /* QEMU has made no system call since a fault. It stops at its next. */
    struct program *foreign; /* The Arm program that its execve stands for. */
    pid_t qemu_log;          /* The process that opened the log that it writes to. */
    char name[256];
};

struct mask {
    const char *qemu; /* NULL in a `host` cell. */
    const char *cpu;
    bool foreign;           /* The cell's programs are for another architecture. */
    const char *log_folder; /* If set, QEMU logs system calls and signals there. */
};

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

/* site.c */
void report_illegal_instruction(const struct task *task, const struct mask *mask, int events);
