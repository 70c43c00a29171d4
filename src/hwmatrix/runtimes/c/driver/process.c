/* Starts a command, and hands over its output line by line. */
#include "driver.h"

#include <poll.h>

enum { LOOK_EVERY_MILLISECONDS = 200, CHUNK = 1 << 16 };

static void become(const struct program *program, struct list words, int output) {
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    require(!chdir(program->folder), program->folder);
    setenv("PWD", program->folder, true);
    EACH(char, variable, program->variables) {
        const char *libraries = after(variable, "LD_LIBRARY_PATH=") ? getenv("LD_LIBRARY_PATH") : NULL;
        putenv(libraries && *libraries ? format("%s:%s", variable, libraries) : variable);
    }
    execv(words.items[0], (char **)words.items);
    bool lacks_loader = errno == ENOENT && !access(words.items[0], F_OK);
    require(false, format("cannot start %s%s", (char *)words.items[0],
                          lacks_loader ? ", which was linked for another C library than this system's" : ""));
}

/* Leaves in `unread` only the start of a line that has no end yet. */
static void hand_over(struct program *program, struct text *unread, size_t old_size,
                      void (*read_line)(struct program *, char *)) {
    char *line = unread->bytes, *end = unread->bytes + unread->size;
    for (char *at = line + old_size; at < end; at++) {
        if (!*at) *at = ' ';
        if (*at != '\n') continue;
        *at = 0;
        read_line(program, line);
        line = at + 1;
    }
    unread->size = end - line;
    memmove(unread->bytes, line, unread->size + 1);
    fflush(stdout);
}

/* A process that a test has left behind may hold the pipe open, so the pipe's end is not awaited. */
int run_command(struct program *program, struct list words, void (*read_line)(struct program *, char *), pid_t *pid) {
    static char chunk[CHUNK];
    int ends[2], status;
    fflush(stdout);
    require(!pipe2(ends, O_CLOEXEC), "cannot make a pipe");
    *pid = fork();
    require(*pid >= 0, "cannot start a process");
    if (!*pid) become(program, words, ends[1]);
    close(ends[1]);

    struct text unread = {0};
    bool has_ended = false;
    for (;;) {
        if (poll(&(struct pollfd){ends[0], POLLIN}, 1, has_ended ? 0 : LOOK_EVERY_MILLISECONDS) < 1) {
            if (has_ended) break;
            has_ended = waitpid(*pid, &status, WNOHANG) > 0;
            continue;
        }
        ssize_t size = read(ends[0], chunk, sizeof chunk);
        if (size < 1) break;
        add_bytes(&unread, chunk, size);
        hand_over(program, &unread, unread.size - size, read_line);
    }
    if (unread.size) read_line(program, unread.bytes);
    clear_text(&unread);
    require(has_ended || waitpid(*pid, &status, 0) > 0, "cannot wait for a test program");
    close(ends[0]);
    return status;
}
