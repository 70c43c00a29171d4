/* The table of the cell's threads, and what they use between them. */
#include "supervisor.h"
#include "file.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct task **tasks;
size_t task_count;

/* Adds the thread if it is new: a child may report before its parent's fork does. */
struct task *task_for(pid_t tid) {
    for (size_t i = 0; i < task_count; i++)
        if (tasks[i]->tid == tid) return tasks[i];
    struct task *task = calloc(1, sizeof *task);
    tasks = realloc(tasks, (task_count + 1) * sizeof *tasks);
    if (!task || !tasks) abort();
    task->tid = tid;
    task->is_process = syscall(SYS_tgkill, tid, tid, 0) == 0;
    return tasks[task_count++] = task;
}

void forget_task(pid_t tid) {
    for (size_t i = 0; i < task_count; i++)
        if (tasks[i]->tid == tid) {
            forget_loads(tasks[i]);
            free(tasks[i]->foreign);
            free(tasks[i]);
            tasks[i] = tasks[--task_count];
            return;
        }
}

void kill_tasks(void) {
    for (size_t i = 0; i < task_count; i++)
        if (tasks[i]->is_process) kill(tasks[i]->tid, SIGKILL);
}

struct change {
    pid_t tid;
    int status;
};
static LIST(struct change) postponed;
static size_t postponed_done;

/* Keeps a change of state that has been waited for, but cannot be handled yet. */
void put_off(pid_t tid, int status) { APPEND(postponed, (struct change){tid, status}); }

/* Works like waitpid for any thread, but first returns the changes that were put off. */
pid_t next_change(int *status, int flags) {
    if (postponed_done == postponed.count) {
        postponed_done = postponed.count = 0;
        return waitpid(-1, status, __WALL | flags);
    }
    *status = postponed.items[postponed_done].status;
    return postponed.items[postponed_done++].tid;
}

/* Sums two `Name: N kB` fields of /proc/PID/FILE over all processes. */
static unsigned long long total_bytes(const char *file, const char *first, const char *second) {
    unsigned long long total = 0, kilobytes;
    char line[256];
    for (size_t i = 0; i < task_count; i++) {
        if (!tasks[i]->is_process) continue;
        snprintf(line, sizeof line, "/proc/%d/%s", tasks[i]->tid, file);
        FILE *stream = fopen(line, "re");
        if (!stream) continue;
        while (fgets(line, sizeof line, stream))
            if (sscanf(line, first, &kilobytes) == 1 || sscanf(line, second, &kilobytes) == 1)
                total += kilobytes << 10;
        fclose(stream);
    }
    return total;
}

/* The resident size is cheap to read but counts a forked page twice, so the exact one confirms it. */
bool tasks_exceed_memory(unsigned long long bytes) {
    return total_bytes("status", "RssAnon: %llu", "RssShmem: %llu") > bytes &&
           total_bytes("smaps_rollup", "Pss_Anon: %llu", "Pss_Shmem: %llu") > bytes;
}
