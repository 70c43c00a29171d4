/* Finds where a SIGILL happened, while the process is still there to ask. */
#include "run.h"

enum { CODE_BYTES = 15 };

/* Writes `site PID CODE OFFSET FILE`. A guest's addresses are the host's, so one map serves both. */
void report_site(const struct task *task, uint64_t address) {
    unsigned char code[CODE_BYTES];
    char hex[2 * CODE_BYTES + 1] = "", line[PATH_MAX + 128], file[PATH_MAX] = "";
    struct memory memory = open_memory(task->tid);
    ssize_t size = pread(memory.fd, code, sizeof code, address);
    close(memory.fd);
    for (ssize_t i = 0; i < size; i++) sprintf(hex + 2 * i, "%02x", code[i]);

    snprintf(line, sizeof line, "/proc/%d/maps", task->tid);
    FILE *maps = fopen(line, "re");
    unsigned long start = 0, end = 0, offset = 0;
    while (maps && fgets(line, sizeof line, maps)) {
        file[0] = 0;
        sscanf(line, "%lx-%lx %*s %lx %*s %*s %4095[^\t\n]", &start, &end, &offset, file);
        if (start <= address && address < end) break;
    }
    if (maps) fclose(maps);
    report("site\t%d\t%s\t%lu\t%s", process_of(task), hex, (unsigned long)(address - start + offset),
           start <= address && address < end && file[0] == '/' ? file : "");
}
