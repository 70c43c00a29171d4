/* Reads /proc/PID/stat. */
#include "native.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A thread's own file is quicker to read, since the kernel sums nothing over the other threads. */
int open_stat_file(pid_t tid, bool of_thread) {
    char path[64];
    snprintf(path, sizeof path, of_thread ? "/proc/%d/task/%d/stat" : "/proc/%d/stat", tid, tid);
    return open(path, O_RDONLY | O_CLOEXEC);
}

bool read_stat_file(int fd, uint64_t fields[STAT_FIELDS]) {
    char line[2048];
    ssize_t size = pread(fd, line, sizeof line - 1, 0);
    line[size > 0 ? size : 0] = 0;
    memset(fields, 0, STAT_FIELDS * sizeof *fields);
    char *at = strrchr(line, ')'); /* The second field is the program's name, which may hold anything. */
    for (int number = 3; at && number < STAT_FIELDS && (at = strchr(at + 1, ' ')); number++)
        fields[number] = strtoull(at, NULL, 10);
    return size > 0;
}
