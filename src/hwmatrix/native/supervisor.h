/* What the parts of the supervisor share. */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* One traced thread. */
struct task {
    pid_t tid;
    bool is_process;    /* It leads its thread group. */
    bool entering_qemu; /* It was sent to QEMU and has not arrived yet. */
    char program[256];
};

struct mask {
    const char *qemu; /* NULL in a `host` cell. */
    const char *cpu;
};

/* tasks.c */
extern size_t task_count;
struct task *task_for(pid_t tid);
void forget_task(pid_t tid);
void kill_tasks(void);
bool tasks_exceed_memory(unsigned long long bytes);

/* mask.c */
const char *send_to_qemu(pid_t pid, const struct mask *mask);
