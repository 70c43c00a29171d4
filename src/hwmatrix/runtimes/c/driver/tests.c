/* Keeps the state of a program's tests, and records each change. */
#include "driver.h"

#include <search.h>
#include <time.h>

enum { KEPT_OUTPUT = 32 << 10 };

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int compare_names(const void *one, const void *other) {
    return strcmp(((const struct test *)one)->name, ((const struct test *)other)->name);
}

/* A worker has only one program. */
struct test *test_named(struct program *program, const char *name) {
    static void *by_name;
    struct test **found = tfind(&(struct test){(char *)name}, &by_name, compare_names);
    if (found) return *found;
    struct test *test = malloc(sizeof *test);
    require(test, "no memory");
    *test = (struct test){format("%s", name), format("%s::%s", program->label, name)};
    require(tsearch(test, &by_name, compare_names), "no memory");
    add_item(&program->tests, test);
    return test;
}

void begin_test(struct program *program, struct test *test, const struct test *parent) {
    program->has_begun = test->is_running = true;
    program->has_summed_up = false;
    test->started = now();
    record("start", "sss", test->id, test->id, parent ? parent->id : program->label);
}

void pause_test(struct test *test) {
    if (test->is_running) record("pause", "s", test->id);
    test->is_running = false;
}

void end_test(struct program *program, struct test *test, const char *outcome, const char *message) {
    bool is_well = !strcmp(outcome, "passed") || !strcmp(outcome, "skipped");
    /* A test that is run again, for the sake of its neighbours, fails only once. */
    if (!test->has_failed || !strcmp(outcome, "crashed"))
        record("result", "sssfss", test->id, test->id, outcome, now() - test->started, message,
               is_well ? "" : string_of(&test->output));
    record("finish", "s", test->id);
    if (!is_well) program->has_gone_wrong = program->has_failures = test->has_failed = true;
    program->done_count += !test->is_done;
    test->is_done = true;
    test->is_running = false;
    clear_text(&test->output);
}

/* Once the text is too long, the older half goes. */
static void keep_line(struct text *text, const char *line) {
    if (text->size > 2 * KEPT_OUTPUT) {
        memmove(text->bytes, text->bytes + text->size - KEPT_OUTPUT, KEPT_OUTPUT + 1);
        text->size = KEPT_OUTPUT;
    }
    add_string(text, line);
    add_string(text, "\n");
}

void pass_on(struct program *program, struct test *test, const char *line) {
    puts(line);
    /* The dump of a crash may be long, and it starts with the cause. */
    if (program->last_words.size < KEPT_OUTPUT) keep_line(&program->last_words, line);
    if (test) keep_line(&test->output, line);
}

bool is_within(const struct test *inner, const struct test *outer) {
    const char *rest = after(inner->name, outer->name);
    return rest && *rest == '/';
}
