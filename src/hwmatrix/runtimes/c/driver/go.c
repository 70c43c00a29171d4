/* The dialect of Go's package `testing`. With -test.v=test2json, each of its own lines starts with a marker. */
#include "driver.h"

#define MARKER '\x16'
#define SKIP "-test.skip="
enum { LONGEST_ARGUMENT = 120 << 10 };

static struct test *printing;
/* A panic and an example's output come after the line that says FAIL, so those tests are ended only later. */
static struct list failing;

static void add_pattern(struct text *skip, const char *name) {
    add_string(skip, skip->size > strlen(SKIP) ? "|^" : "^");
    for (; *name; name++) {
        if (strchr("\\.+*?()|[]{}^$", *name)) add_string(skip, "\\");
        if (*name == '/') add_string(skip, "$/^");
        else add_bytes(skip, name, 1);
    }
    add_string(skip, "$");
}

/* Go heeds only the first pattern that fits the start of a name, so whole tests go before subtests. A subtest that
 * is done runs again if its test does, since the next one may need what it sets up. */
static struct list command(struct program *program, bool one_at_a_time) {
    struct list words = {0};
    struct text skip = {0};
    const char *own_skip = "";
    add_item(&words, program->words.items[0]);
    add_item(&words, "-test.v=test2json");
    if (one_at_a_time) add_item(&words, "-test.parallel=1");
    size_t place_of_skip = words.count;
    add_item(&words, SKIP);
    for (size_t i = 1; i < program->words.count; i++) {
        const char *word = program->words.items[i];
        if (after(word, SKIP)) own_skip = after(word, SKIP);
        else if (!one_at_a_time || !after(word, "-test.parallel=")) add_item(&words, word);
    }

    add_string(&skip, SKIP);
    EACH(struct test, test, program->tests)
        if (!strchr(test->name, '/') && (test->is_fatal || (test->is_done && skip.size < LONGEST_ARGUMENT / 2)))
            add_pattern(&skip, test->name);
    for (size_t i = program->tests.count; i--;) {
        struct test *test = program->tests.items[i];
        if (test->is_fatal && strchr(test->name, '/')) add_pattern(&skip, test->name);
    }
    if (*own_skip && skip.size > strlen(SKIP)) add_string(&skip, "|");
    add_string(&skip, own_skip);
    words.items[place_of_skip] = skip.bytes;
    printing = NULL;
    return words;
}

/* A subtest's own name may hold a slash. */
static struct test *parent_of(struct program *program, const struct test *test) {
    char *name = format("%s", test->name);
    struct test *parent = NULL;
    for (char *slash; !(parent && parent->is_running) && (slash = strrchr(name, '/'));) {
        *slash = 0;
        parent = test_named(program, name);
    }
    free(name);
    return parent;
}

/* The last words belong to the innermost of the last tests that failed. */
static void end_failing_tests(struct program *program, bool has_exited) {
    if (!failing.count) return;
    size_t last = failing.count - 1;
    while (last && is_within(failing.items[last - 1], failing.items[last])) last--;
    struct test *latest = failing.items[last];
    const char *last_words = string_of(&program->last_words);
    const char *panic = strstr(last_words, "panic: ");
    bool has_panicked = has_exited && panic && strstr(panic, "[recovered");
    if (has_panicked) program->was_ended_by_a_failure = latest->is_fatal = true;
    if (has_panicked || !has_exited) add_string(&latest->output, last_words);
    EACH(struct test, test, failing) {
        const char *report = has_panicked && test == latest ? panic : string_of(&test->output);
        end_test(program, test, "failed", first_line(report));
        /* A panic fails the tests around it too, and their other subtests have yet to run. */
        if (has_panicked && is_within(latest, test)) test->is_done = false;
    }
    failing = (struct list){0};
}

static void read_result(struct program *program, const char *word, char *rest) {
    char *seconds = strrchr(rest, '(');
    if (seconds && seconds > rest) seconds[-1] = 0;
    struct test *test = test_named(program, rest);
    if (!test->is_running) test->started = now();
    printing = NULL;
    if (!strcmp(word, "FAIL")) return add_item(&failing, test);
    end_failing_tests(program, false);
    bool is_skipped = !strcmp(word, "SKIP");
    end_test(program, test, is_skipped ? "skipped" : "passed", is_skipped ? first_line(string_of(&test->output)) : "");
}

static void read_event(struct program *program, const char *word, const char *name) {
    bool begins = !strcmp(word, "RUN") || !strcmp(word, "CONT");
    if (begins || !strcmp(word, "NAME")) printing = *name ? test_named(program, name) : NULL;
    if (begins) end_failing_tests(program, false);
    /* A benchmark that goes well has no result. */
    if (begins && printing && !after(name, "Benchmark")) begin_test(program, printing, parent_of(program, printing));
    if (!strcmp(word, "PAUSE")) pause_test(test_named(program, name));
}

static void read_line(struct program *program, char *line) {
    char *marker = strchr(line, MARKER), word[8];
    int size = 0;
    if (!marker) return pass_on(program, printing, line);
    *marker = 0;
    if (line[strspn(line, " ")]) pass_on(program, printing, line);
    line = marker + 1;
    if (!after(line, "=== NAME")) puts(line);

    if (sscanf(line, " --- %4[A-Z]: %n", word, &size) == 1 && size) {
        read_result(program, word, line + size);
    } else if (sscanf(line, "=== %7s %n", word, &size) == 1) {
        read_event(program, word, line + size);
    } else if (!strcmp(line, "PASS") || !strcmp(line, "FAIL")) {
        end_failing_tests(program, false);
        program->has_begun = program->has_summed_up = true;
    } else {
        /* A test has printed that byte, and the real marker may follow. */
        if (strchr(line, MARKER)) read_line(program, strchr(line, MARKER));
        return;
    }
    if (!after(line, "=== NAME") || !failing.count) clear_text(&program->last_words);
}

static void end_output(struct program *program) { end_failing_tests(program, true); }

const struct dialect go_dialect = {"go", 1, command, read_line, end_output};
