/* The state of the command under way, which supervisor.c and stops.c share. */
#include "supervisor.h"

#include <stdio.h>
#include <unistd.h>

struct limits {
    unsigned long long milliseconds, memory, tasks, output;
};

struct run {
    pid_t main;
    int status;
    bool ending;
    unsigned long long output_bytes;
};

extern struct mask mask;
extern struct limits limits;
extern struct run current;
extern int events;        /* Where events are written. */
extern int report_folder; /* The harness holds a lock on it for as long as it lives. */

#define RECORDING (events != STDERR_FILENO)
#define report(format, ...) \
    (dprintf(events, format "\n", __VA_ARGS__) < 0 ? die("cannot write an event") : (void)0)

/* supervisor.c */
void die(const char *what);
void end_run(void);
void stop_at_limit(const char *limit);

/* stops.c */
pid_t handle_next(int flags);
