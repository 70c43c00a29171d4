/* The guest's first process. It starts the plan's command as PID 1 of a namespace, and reports to boot.c.
 *
 * If it fails, it says why on the console and exits. The kernel then panics, which ends QEMU.
 */
#include "guest.h"

#include <glob.h>
#include <grp.h>
#include <linux/securebits.h>
#include <net/if.h>
#include <pty.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <utmp.h>

enum { OPEN_FILES = 1 << 20, SECOND = 1000, TRIES = 3000, PAUSE_US = 10000, HIGHEST_PRIORITY = -20 };

struct step {
    const char *kind;
    char *words[3];
};

static struct step *steps;
static size_t step_count;

#define EACH_STEP(step) for (struct step *step = steps; step < steps + step_count; step++)
#define IS(step, name) !strcmp((step)->kind, name)

/* The descriptors of the command's standard streams. A terminal serves as all three. */
struct streams {
    int input, output, errors;
};

static char *next_word(FILE *plan) {
    char *word = NULL;
    return getdelim(&word, &(size_t){0}, 0, plan) > 0 ? word : NULL;
}

static void read_plan(void) {
    FILE *plan = fopen(HOST PLAN, "re");
    require(plan, PLAN);
    for (struct step step; (step.kind = next_word(plan));) {
        int count = IS(&step, "copy") ? 3 : IS(&step, "bind") || IS(&step, "user") || IS(&step, "terminal") ? 2 : 1;
        for (int i = 0; i < count; i++) step.words[i] = next_word(plan);
        require((steps = reallocarray(steps, step_count + 1, sizeof step)), PLAN);
        steps[step_count++] = step;
    }
    fclose(plan);
}

/* Returns the words of the first step of a kind, or NULL. */
static char **planned(const char *kind) {
    EACH_STEP(step)
        if (IS(step, kind)) return step->words;
    return NULL;
}

/* Returns the first word of each step of a kind, and then NULL. */
static char **all_planned(const char *kind) {
    char **words = calloc(step_count + 1, sizeof *words), **next = words;
    EACH_STEP(step)
        if (IS(step, kind)) *next++ = step->words[0];
    return words;
}

/* Their names give their order. */
static void load_modules(void) {
    glob_t found = {0};
    glob("/*.ko", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        require(!syscall(SYS_finit_module, open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC), "", 0), found.gl_pathv[i]);
}

/* The port appears a moment after its driver has started, and can be written once QEMU has answered. */
static int open_port(void) {
    int port = -1;
    for (int tries = 0; port < 0 && tries < TRIES; tries++) {
        glob_t found;
        if (!glob("/dev/vport*p1", 0, NULL, &found)) port = open(*found.gl_pathv, O_RDWR | O_CLOEXEC);
        if (port < 0) usleep(PAUSE_US);
    }
    require(port >= 0, "this kernel cannot reach the host, for which it needs virtio_console");
    send_message(port, ALIVE, "", 0);
    return port;
}

/* Running out of memory has to end the guest, or the process that the kernel kills would look like a crash. */
static void prepare_kernel(void) {
    errno = EINVAL;
    require(getpagesize() == atoi(*planned("page-size")), "this kernel has pages of another size than the cell");
    require(write_all(open(ROOT "/proc/sys/vm/panic_on_oom", O_WRONLY | O_CLOEXEC), "1", 1), "panic_on_oom");
    require(!sethostname("localhost", strlen("localhost")), "sethostname");
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    require(!ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback), "cannot start loopback");
    require(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, OPEN_FILES}), "setrlimit");
}

/* As on every engine, not even a user with the id 0 has capabilities. */
static void become(uid_t user, gid_t group) {
    for (int capability = 0; !prctl(PR_CAPBSET_DROP, capability, 0, 0, 0); capability++) continue;
    require(!prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) && !setgroups(0, NULL) && !setgid(group) &&
                !setuid(user) && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
            "cannot become the cell's user");
}

/* Writes to `ready` just before the command starts, so that a failure until then is not taken for the command's. */
static void start_command(struct streams own, int ready) {
    uid_t user = atol(planned("user")[0]);
    gid_t group = atol(planned("user")[1]);
    mount_kernel_folders();
    prepare_kernel();
    EACH_STEP(step) {
        if (IS(step, "bind")) bind_from_host(step->words[0], step->words[1]);
        if (IS(step, "copy")) copy_from_host(step->words[0], step->words[1], step->words[2], user, group);
    }
    require(!chroot(ROOT) && !chdir(*planned("folder")), *planned("folder"));
    require(!fchown(own.input, user, group) && !fchown(own.output, user, group) && !fchown(own.errors, user, group),
            "cannot hand over the standard streams");
    become(user, group);
    write_all(ready, "", 1);
    if (planned("terminal"))
        login_tty(own.input);
    else {
        dup2(own.input, STDIN_FILENO);
        dup2(own.output, STDOUT_FILENO);
        dup2(own.errors, STDERR_FILENO);
    }
    char **command = all_planned("word");
    execve(*command, command, all_planned("variable"));
    require(false, *command);
}

static void open_streams(struct streams *inside, struct streams *outside) {
    char **size = planned("terminal");
    int input[2], output[2], errors[2];
    if (size) {
        require(!openpty(output, input, NULL, NULL, &(struct winsize){atoi(size[0]), atoi(size[1])}), "openpty");
        fcntl(*output, F_SETFD, FD_CLOEXEC);
        *inside = (struct streams){*input, *input, *input};
        *outside = (struct streams){fcntl(*output, F_DUPFD_CLOEXEC, 0), *output, -1};
        return;
    }
    require(!pipe2(input, O_CLOEXEC) && !pipe2(output, O_CLOEXEC) && !pipe2(errors, O_CLOEXEC), "pipe");
    *inside = (struct streams){input[0], output[1], errors[1]};
    *outside = (struct streams){input[1], output[0], errors[0]};
}

static void pass_on_input(int port, struct streams inside, int to) {
    if (fork()) return;
    close(inside.input);
    close(inside.output);
    close(inside.errors);
    for (struct message message; receive_message(port, &message) && message.size;)
        if (!write_all(to, message.bytes, message.size)) break;
    _exit(0);
}

/* It lasts until the command and all that it started have ended, since those hold its streams. */
static void pass_on_output(int port, struct streams outside) {
    struct pollfd streams[] = {{outside.output, POLLIN}, {outside.errors, POLLIN}};
    for (time_t last = 0; streams[0].fd >= 0 || streams[1].fd >= 0;) {
        poll(streams, 2, SECOND);
        for (int i = 0; i < 2; i++)
            if (streams[i].revents && !pass_on(streams[i].fd, port, i ? ERRORS : OUTPUT)) streams[i].fd = -1;
        if (last == time(NULL)) continue;
        last = time(NULL);
        send_message(port, ALIVE, "", 0);
        EACH_STEP(step)
            if (IS(step, "live")) return_growth(*planned("report"), step->words[0]);
    }
}

int main(void) {
    mkdir("/dev", 0755);
    require(!mount("dev", "/dev", "devtmpfs", 0, NULL) && !mkdir("/dev/pts", 0755) &&
                !mount("pts", "/dev/pts", "devpts", 0, NULL),
            "cannot mount /dev");
    load_modules();
    mount_host();
    read_plan();
    int port = open_port(), ready[2], status;
    struct streams inside, outside;
    open_streams(&inside, &outside);
    pass_on_input(port, inside, outside.input);
    close(outside.input);

    require(!pipe2(ready, O_CLOEXEC | O_NONBLOCK) && !unshare(CLONE_NEWPID), "cannot make a PID namespace");
    pid_t command = fork();
    if (!command) start_command(inside, ready[1]);
    close(inside.input);
    close(inside.output);
    close(inside.errors);
    setpriority(PRIO_PROCESS, 0, HIGHEST_PRIORITY); /* A busy cell must not look like a guest that hangs. */
    pass_on_output(port, outside);
    if (waitpid(command, &status, 0) < 0 || read(ready[0], &(char){0}, 1) != 1) return FAILED;

    EACH_STEP(step) {
        if (IS(step, "live")) withdraw_file(step->words[0]);
        if (IS(step, "copy")) return_files(step->words[1], *planned("keep"));
        for (char **pattern = all_planned("results"); IS(step, "copy") && *pattern; pattern++)
            return_results(step->words[1], *pattern);
    }
    return_files(*planned("report"), "*");
    send_message(port, EXIT, &(char){WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)}, 1);
    for (;;) pause();
}
