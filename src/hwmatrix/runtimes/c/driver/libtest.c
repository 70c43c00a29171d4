/* The dialect of Rust's libtest. Only its JSON says when a test starts, and that needs RUSTC_BOOTSTRAP. */
#include "driver.h"

#define EVENT "{ \"type\": \""

static struct list remaining;

/* Returns a string of an event, or "". libtest writes \u only for control characters. */
static char *field(const char *event, const char *key) {
    char *start = format(" \"%s\": \"", key);
    const char *at = strstr(event, start);
    struct text value = {0};
    add_string(&value, "");
    for (at = at ? at + strlen(start) : ""; *at && *at != '"'; at++) {
        static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
        unsigned code = *at;
        if (after(at, "\\u") && strnlen(at, 6) == 6) {
            code = strtoul((char[5]){at[2], at[3], at[4], at[5]}, NULL, 16);
            at += 5;
        } else if (*at == '\\' && at[1]) {
            at++;
            code = strchr(letters, *at) ? meanings[strchr(letters, *at) - letters] : *at;
        }
        add_bytes(&value, &(char){code ? code : ' '}, 1);
    }
    free(start);
    return value.bytes;
}

static void read_listed_name(struct program *program, char *line) {
    char *kind = strrchr(line, ':');
    if (!kind || !(after(kind, ": test") || after(kind, ": bench"))) return;
    *kind = 0;
    struct test *test = test_named(program, line);
    if (!test->is_done) add_item(&remaining, test->name);
}

/* To leave out a name would leave out each name that holds it, so a later start names the tests that remain. */
static struct list command(struct program *program, bool one_at_a_time) {
    struct list words = {0}, listing = {0};
    bool is_exact = false;
    add_item(&words, program->words.items[0]);
    add_item(&words, "-Zunstable-options");
    add_item(&words, "--format=json");
    add_item(&listing, program->words.items[0]);
    add_item(&listing, "--list");
    for (size_t i = 1; i < program->words.count; i++) {
        add_item(&words, program->words.items[i]);
        add_item(&listing, program->words.items[i]);
        is_exact |= !strcmp(program->words.items[i], "--exact");
    }
    add_item(&program->variables, "RUSTC_BOOTSTRAP=1");
    if (one_at_a_time) add_item(&program->variables, "RUST_TEST_THREADS=1");
    if (!program->tests.count) return words;

    remaining = (struct list){0};
    bool is_listed = !run_command(program, listing, read_listed_name, &(pid_t){0});
    if (!is_listed) return words;
    if (!remaining.count) return remaining;
    if (!is_exact) add_item(&words, "--exact");
    EACH(struct test, test, program->tests)
        if (test->is_fatal) add_item(&words, format("--skip=%s", test->name));
    EACH(char, name, remaining) add_item(&words, name);
    return words;
}

/* The line after the place of a panic has its message. */
static char *message_of_failure(const char *event, const char *output) {
    const char *panic = strstr(output, " panicked at "), *message = field(event, "message");
    if (*message) return first_line(message);
    return first_line(panic && strchr(panic, '\n') ? strchr(panic, '\n') : output);
}

static void read_test_event(struct program *program, const char *event, const char *kind) {
    struct test *test = test_named(program, field(event, "name"));
    if (!strcmp(kind, "started")) {
        begin_test(program, test, NULL);
    } else if (!strcmp(kind, "ok") || !strcmp(kind, "ignored")) {
        printf("test %s ... %s\n%s", test->name, kind, field(event, "stdout"));
        end_test(program, test, strcmp(kind, "ok") ? "skipped" : "passed", field(event, "message"));
    } else if (!strcmp(kind, "failed")) {
        char *output = field(event, "stdout");
        printf("test %s ... FAILED\n", test->name);
        pass_on(program, test, output);
        end_test(program, test, "failed", message_of_failure(event, output));
    }
}

static void read_line(struct program *program, char *line) {
    char *event = strstr(line, EVENT);
    if (!event) return pass_on(program, NULL, line);
    if (event > line) pass_on(program, NULL, format("%.*s", (int)(event - line), line));
    const char *type = field(event, "type"), *kind = field(event, "event");
    if (!strcmp(type, "test")) {
        read_test_event(program, event, kind);
    } else if (!strcmp(type, "suite")) {
        program->has_begun = true;
        program->has_summed_up = strcmp(kind, "started");
    } else {
        return pass_on(program, NULL, event);
    }
    clear_text(&program->last_words);
}

const struct dialect libtest_dialect = {"libtest", 101, command, read_line, NULL};
