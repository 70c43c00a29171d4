/* Runs compiled test programs in a cell, and writes the record that cell/suite.py reads.
 *
 * main.c gives each program a worker process. There program.c starts it, passes each line of its output to its
 * dialect (go.c or libtest.c), and starts it again for the remaining tests if it dies.
 *
 * runtimes/programs/plan.py writes the plan, a row of words that each end in a zero byte:
 *
 *   link PATH TARGET                a symbolic link to make first
 *   program DIALECT LABEL FOLDER    a program that may run beside others. The next three describe it.
 *   alone                           it may not
 *   word TEXT                       the next word of its command
 *   variable NAME=VALUE
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* What a worker and the driver exit with. */
enum { ALL_WELL, TESTS_FAILED, UNFINISHED, BROKEN = 125 };

/* text.c */
struct text {
    char *bytes;
    size_t size;
};

/* Its items are followed by a null pointer. */
struct list {
    void **items;
    size_t count;
};

#define EACH(type, item, list) \
    for (type **at_ = (type **)(list).items, *item; at_ && (item = *at_); at_++)

/* Ends the process, with a message that says what failed, unless the condition holds. */
void require(bool condition, const char *what);
char *format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
void add_bytes(struct text *text, const char *bytes, size_t size);
void add_string(struct text *text, const char *string);
const char *string_of(const struct text *text);
void clear_text(struct text *text);
void add_item(struct list *list, const void *item);
struct list read_words(const char *path);
/* Returns the rest of the string if it starts so, and otherwise null. */
const char *after(const char *string, const char *start);
char *first_line(const char *string);

/* record.c */
void open_record(void);
/* Each letter of `fields` stands for an argument: s a string, i an int, f a double, l a list of strings. */
void record(const char *step, const char *fields, ...);

/* tests.c */
struct test {
    char *name, *id;
    struct text output;
    double started;
    bool is_running, is_done, has_failed;
    /* Whether its process ended in it, so that it must not run again, and that process's status from waitpid. */
    bool is_fatal;
    int ending;
};

struct program {
    const struct dialect *dialect;
    const char *label, *folder;
    struct list words, variables;
    bool runs_alone, should_panic, is_settled;

    struct list tests;
    /* These are of its latest start. */
    bool has_begun, has_summed_up, has_failures, was_ended_by_a_failure;
    struct text last_words;
    /* These are of all its starts. */
    size_t done_count;
    bool has_gone_wrong;
};

double now(void);
struct test *test_named(struct program *program, const char *name);
/* `parent` is null for a test that is not within another. */
void begin_test(struct program *program, struct test *test, const struct test *parent);
void pause_test(struct test *test);
void end_test(struct program *program, struct test *test, const char *outcome, const char *message);
/* Shows a line of the program's output, and keeps it for the report on a crash, and on the test if one is given. */
void pass_on(struct program *program, struct test *test, const char *line);
bool is_within(const struct test *inner, const struct test *outer);

/* go.c and libtest.c */
struct dialect {
    const char *name;
    /* The exit code that means that tests failed. */
    int failure_code;
    /* Gives the words that run the tests which are not done yet. Without any, there is nothing left to run. */
    struct list (*command)(struct program *program, bool one_at_a_time);
    void (*read_line)(struct program *program, char *line);
    void (*end_output)(struct program *program);
};
extern const struct dialect go_dialect, libtest_dialect;

/* process.c */
/* Runs a command in the program's folder, and returns its status from waitpid. */
int run_command(struct program *program, struct list words, void (*read_line)(struct program *, char *), pid_t *pid);

/* program.c. A program with no dialect is one test, of one of the kinds that plan.py describes. */
int run_program(struct program *program, const char *group);
