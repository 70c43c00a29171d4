/* PID 1 of every cell. It follows each fork with ptrace, sends each new program to QEMU, holds the
 * tree to its limits, and writes down how processes die.
 *
 *   supervisor [-q QEMU -c MODEL [-f] [-l LOGS]] [-r FOLDER -P PROBE -t MS -m BYTES -p TASKS -o BYTES]
 *              -- COMMAND...
 *
 * -f says that the cell is of a foreign architecture, and -l has QEMU log signals, at a high cost.
 * With -r it runs PROBE and then COMMAND, and leaves their output in FOLDER as `proof` and `output`,
 * beside `events`: a line an event, fields apart by tabs. cell/recording.py reads them.
 * Without -r, COMMAND keeps the terminal.
 */
#include "supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { TICK_MS = 40, PROBE_TIMEOUT_MS = 60000, OPEN_FILES = 65536, AT_SYSTEM_CALL = SIGTRAP | 0x80 };

static struct mask mask;
static struct {
    unsigned long long milliseconds, memory, tasks, output;
} limits = {-1, -1, -1, -1};
static int events = STDERR_FILENO;
#define RECORDING (events != STDERR_FILENO)
static int report_folder; /* The harness holds a lock on it for as long as it lives. */

/* The command under way. */
static struct run {
    pid_t main;
    int status;
    bool ending;
    unsigned long long output_bytes;
} current;

static void die(const char *what) {
    fprintf(stderr, "supervisor: %s: %s\n", what, strerror(errno));
    exit(125);
}

#define report(format, ...) \
    (dprintf(events, format "\n", __VA_ARGS__) < 0 ? die("cannot write an event") : (void)0)

static unsigned long long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

static void end_run(void) {
    current.ending = true;
    kill_tasks();
}

static void stop_at_limit(const char *limit) {
    if (!current.ending) report("limit\t%s", limit);
    end_run();
}

static void refuse_if(struct task *task, const char *why) {
    if (!why) return;
    /* A process that its parent killed meanwhile has left its ptrace stop, and runs nothing more. */
    unsigned long unused;
    if (ptrace(PTRACE_GETEVENTMSG, task->tid, 0, &unused) && errno == ESRCH) return;
    report("unmaskable\t%s\t%s", task->name, why);
    end_run();
}

static void name_program(struct task *task) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/exe", task->tid);
    memset(task->name, 0, sizeof task->name);
    if (task->foreign)
        strncpy(task->name, task->foreign->path, sizeof task->name - 1);
    else if (readlink(path, task->name, sizeof task->name - 1) < 0) {
        snprintf(path, sizeof path, "/proc/%d/comm", task->tid);
        int fd = open(path, O_RDONLY);
        ssize_t size = read(fd, task->name, sizeof task->name - 1);
        if (size > 0) task->name[size - 1] = 0;
        close(fd);
    }
    for (char *c = task->name; *c; c++)
        if ((unsigned char)*c < ' ') *c = '?';
}

static void on_exec(struct task *task) {
    unsigned long former_tid = task->tid;
    ptrace(PTRACE_GETEVENTMSG, task->tid, 0, &former_tid);
    if ((pid_t)former_tid != task->tid) { /* A thread that calls execve takes over its leader's id. */
        struct task *caller = task_for(former_tid);
        struct program *leaders = task->foreign;
        task->foreign = caller->foreign;
        caller->foreign = leaders;
        forget_task(former_tid);
    }

    if (task->entering_qemu) {
        task->entering_qemu = false;
        return;
    }
    name_program(task);
    if (mask.qemu) refuse_if(task, send_to_qemu(task, &mask));
}

static void on_fork(struct task *parent) {
    unsigned long tid;
    siginfo_t unused;
    if (ptrace(PTRACE_GETEVENTMSG, parent->tid, 0, &tid)) return;
    /* The child may have come and gone already. */
    if (waitid(P_PID, tid, &unused, WEXITED | WNOHANG | WNOWAIT | __WALL)) return;
    struct task *child = task_for(tid);
    if (child->name[0]) return;
    strcpy(child->name, parent->name);
    child->qemu_log = parent->qemu_log;
}

static void on_signal(struct task *task, int signal) {
    if (signal == SIGSEGV && task->entering_qemu) return refuse_if(task, "QEMU did not start");
    if (!RECORDING) return;
    if (mask.qemu && (signal == AT_SYSTEM_CALL ? system_call_is_qemus_crash : signal_is_qemus_crash)(task))
        report("qemu-crash\t%s", task->name);
    if (signal == SIGILL) report_illegal_instruction(task, &mask, events);
}

static void on_stop(pid_t tid, int status) {
    struct task *task = task_for(tid);
    int event = status >> 16, signal = WSTOPSIG(status);
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP && !current.ending) {
        ptrace(PTRACE_LISTEN, tid, 0, 0); /* SIGSTOP and its kin: stay stopped until SIGCONT. */
        return;
    }
    if (event == PTRACE_EVENT_EXEC)
        on_exec(task);
    else if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK || event == PTRACE_EVENT_CLONE)
        on_fork(task);
    else if (event == PTRACE_EVENT_SECCOMP && mask.foreign && !task->entering_qemu)
        refuse_if(task, on_foreign_execve(task, &mask));
    else if (!event)
        on_signal(task, signal);

    if (task_count > limits.tasks) stop_at_limit("processes");
    if (current.ending) kill(tid, SIGKILL);
    ptrace(task->handling_fault ? PTRACE_SYSCALL : PTRACE_CONT, tid, 0,
           event || signal == AT_SYSTEM_CALL ? 0 : signal);
}

static void on_death(pid_t tid, int status) {
    struct task *task = task_for(tid);
    if (RECORDING && task->is_process && WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
        report("death\t%d\t%d\t%s", tid, WTERMSIG(status), task->name);
    forget_task(tid);
    if (tid == current.main) {
        current.status = status;
        end_run();
    }
}

/* Handles one change of state. Returns its thread, 0 if there is none now, -1 if the tree is gone. */
static pid_t handle_next(int flags) {
    int status;
    pid_t tid = waitpid(-1, &status, __WALL | flags);
    if (tid > 0) (WIFSTOPPED(status) ? on_stop : on_death)(tid, status);
    return tid;
}

/* The tree writes to a pipe, because `> /dev/stdout` would truncate a file. */
static bool copy_output(int from, int to) {
    static char buffer[1 << 16];
    ssize_t size = read(from, buffer, sizeof buffer);
    if (size <= 0) return false;
    if (write(to, buffer, size) != size) die("cannot store the output");
    if ((current.output_bytes += size) > limits.output) stop_at_limit("output");
    return true;
}

static pid_t start(char **command, int output) {
    int gate[2];
    if (pipe2(gate, O_CLOEXEC)) die("pipe");
    pid_t pid = fork();
    if (pid < 0) die("fork");
    if (pid == 0) {
        char go;
        close(gate[1]);
        if (read(gate[0], &go, 1) != 1) _exit(125);
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
        if (output >= 0) {
            setsid();
            dup2(output, STDOUT_FILENO);
            dup2(output, STDERR_FILENO);
        }
        if (!mask.foreign || trace_execve()) execvp(command[0], command);
        report("unstartable\t%s", strerror(errno));
        _exit(127);
    }
    if (ptrace(PTRACE_SEIZE, pid, 0,
               PTRACE_O_EXITKILL | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                   PTRACE_O_TRACECLONE | PTRACE_O_TRACESYSGOOD | (mask.foreign ? PTRACE_O_TRACESECCOMP : 0)))
        die("ptrace is not allowed here");
    task_for(pid);
    if (write(gate[1], "", 1) != 1) die("pipe");
    close(gate[0]);
    close(gate[1]);
    return pid;
}

static int exit_code(void) {
    return WIFSIGNALED(current.status) ? 128 + WTERMSIG(current.status) : WEXITSTATUS(current.status);
}

static void run_recorded(char **command, int log, unsigned long long milliseconds) {
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, NULL);
    int changes = signalfd(-1, &child_signal, SFD_NONBLOCK | SFD_CLOEXEC), output[2];
    if (changes < 0 || pipe2(output, O_CLOEXEC) || fcntl(output[0], F_SETFL, O_NONBLOCK)) die("pipe");

    current = (struct run){.main = start(command, output[1])};
    unsigned long long started = now_ms(), next_tick = started + TICK_MS;
    for (bool busy = false; !current.ending;) {
        struct signalfd_siginfo unused;
        if (!busy) poll((struct pollfd[]){{changes, POLLIN}, {output[0], POLLIN}}, 2, TICK_MS);
        if (!busy && read(changes, &unused, sizeof unused) < 0 && errno != EAGAIN) die("signalfd");
        busy = handle_next(WNOHANG) > 0;
        copy_output(output[0], log);
        if (now_ms() < next_tick) continue;
        if (flock(report_folder, LOCK_SH | LOCK_NB) == 0) exit(125);
        if (now_ms() - started > milliseconds) stop_at_limit("timeout");
        if (tasks_exceed_memory(limits.memory)) stop_at_limit("memory");
        next_tick = now_ms() + TICK_MS;
    }
    while (handle_next(0) > 0) continue;
    while (copy_output(output[0], log)) continue;
    report("end\t%d\t%d\t%d", current.main, exit_code(),
           WIFSIGNALED(current.status) ? WTERMSIG(current.status) : 0);
}

static int create(const char *folder, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (fd < 0) die(path);
    return fd;
}

/* The same on every engine. Core files are huge, and JDK 8 aborts under a vast limit on open files. */
static void set_resource_limits(void) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max = files.rlim_max < OPEN_FILES ? files.rlim_max : OPEN_FILES;
    if (setrlimit(RLIMIT_NOFILE, &files) || setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0})) die("setrlimit");
}

int main(int argc, char **argv) {
    char *folder = NULL, *probe[] = {NULL, NULL};
    for (int option; (option = getopt(argc, argv, "q:c:fl:r:P:t:m:p:o:")) != -1;) switch (option) {
        case 'q': mask.qemu = optarg; break;
        case 'c': mask.cpu = optarg; break;
        case 'f': mask.foreign = true; break;
        case 'l': mask.log_folder = optarg; break;
        case 'r': folder = optarg; break;
        case 'P': probe[0] = optarg; break;
        case 't': limits.milliseconds = strtoull(optarg, NULL, 10); break;
        case 'm': limits.memory = strtoull(optarg, NULL, 10); break;
        case 'p': limits.tasks = strtoull(optarg, NULL, 10); break;
        case 'o': limits.output = strtoull(optarg, NULL, 10); break;
        default: return 125;
    }
    set_resource_limits();
    if (!folder) {
        current.main = start(argv + optind, -1);
        while (handle_next(0) > 0) continue;
        return exit_code();
    }
    report_folder = open(folder, O_RDONLY | O_CLOEXEC);
    events = create(folder, "events");
    run_recorded(probe, create(folder, "proof"), PROBE_TIMEOUT_MS);
    run_recorded(argv + optind, create(folder, "output"), limits.milliseconds);
    return 0;
}
