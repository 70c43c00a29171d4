/* Finds where a SIGILL happened, while the process is still there to ask. */
#include "supervisor.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <unistd.h>

enum { LOG_TAIL = 1 << 20, CODE_BYTES = 15 };

static uint64_t native_address(pid_t tid) {
    siginfo_t info;
    /* A handler that raises the signal again, as Python's faulthandler does, has a code of 0 or less. */
    return ptrace(PTRACE_GETSIGINFO, tid, 0, &info) == 0 && info.si_code > 0 ? (uint64_t)info.si_addr : 0;
}

/* QEMU raises a guest's fatal signal by hand, so only its log has the address. */
static uint64_t guest_address(const struct task *task, const struct mask *mask) {
    static char tail[LOG_TAIL + 1];
    snprintf(tail, sizeof tail, "%s/qemu-%d", mask->log_folder, task->qemu_log);
    int fd = open(tail, O_RDONLY | O_CLOEXEC);
    off_t end = lseek(fd, 0, SEEK_END);
    ssize_t size = pread(fd, tail, LOG_TAIL, end > LOG_TAIL ? end - LOG_TAIL : 0);
    close(fd);
    if (size < 0) return 0;
    tail[size] = 0;

    unsigned long address = 0;
    static const char start[] = "{si_signo=SIGILL, ";
    for (char *line = tail; (line = memmem(line, tail + size - line, start, sizeof start - 1)); line++)
        sscanf(line + sizeof start - 1, "si_code=%*u, si_addr=%lx", &address);
    return address;
}

static int process_of(pid_t tid) {
    char line[256];
    int pid = tid;
    snprintf(line, sizeof line, "/proc/%d/status", tid);
    FILE *status = fopen(line, "re");
    while (status && fgets(line, sizeof line, status) && sscanf(line, "Tgid: %d", &pid) != 1) continue;
    if (status) fclose(status);
    return pid;
}

/* Writes `site PID CODE OFFSET FILE`. A guest's addresses are the host's, so one map serves both. */
void report_illegal_instruction(const struct task *task, const struct mask *mask, int events) {
    uint64_t address = !mask->qemu ? native_address(task->tid) : mask->log_folder ? guest_address(task, mask) : 0;
    if (!address) return;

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
    dprintf(events, "site\t%d\t%s\t%lu\t%s\n", process_of(task->tid), hex, (unsigned long)(address - start + offset),
            start <= address && address < end && file[0] == '/' ? file : "");
}
