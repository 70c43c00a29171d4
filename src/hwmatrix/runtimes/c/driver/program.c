/* Runs one program to the end of its tests, through as many starts as its crashes take.
 *
 * A program runs its tests side by side, so several may be under way when it dies. They are then in doubt, and run
 * again one at a time. The death is laid to those that end their process in the same way. If none does, it stays
 * with them all: a second run never makes a crash go away.
 */
#include "driver.h"

struct death {
    pid_t pid;
    int status;
    struct list suspects;
    char *last_words;
};

static char *describe_ending(int status) {
    if (WIFSIGNALED(status)) return format("the program died of signal %d", WTERMSIG(status));
    return format("the program exited with %d", WEXITSTATUS(status));
}

/* Go's runtime catches what would end the process, names it at the start of a line, and exits with 2. */
static const char *runtimes_verdict(const char *last_words) {
    for (const char *line = last_words; line; line = strchr(line, '\n') ? strchr(line, '\n') + 1 : NULL)
        if (after(line, "SIG") || after(line, "fatal error: ") || after(line, "panic: ")) return line;
    return NULL;
}

static void blame(struct program *program, const struct death *death, struct list tests) {
    struct list names = {0};
    const char *verdict = runtimes_verdict(death->last_words);
    EACH(struct test, test, tests) {
        add_item(&names, test->id);
        if (test->is_fatal) continue;
        test->is_fatal = true;
        test->ending = death->status;
        add_string(&test->output, death->last_words);
        end_test(program, test, "crashed", verdict ? first_line(verdict) : describe_ending(death->status));
    }
    record("blame", "il", death->pid, &names);
}

static void settle_doubt(struct program *program, const struct death *death) {
    struct list guilty = {0};
    EACH(struct test, test, death->suspects)
        if (test->is_fatal && test->ending == death->status) add_item(&guilty, test);
    blame(program, death, guilty.count ? guilty : death->suspects);
}

/* Records an end that belongs to no test under the program's own name. `outcome` is for a plain exit. */
static void blame_program(struct program *program, const struct death *death, const char *outcome) {
    struct list names = {0};
    const char *verdict = runtimes_verdict(death->last_words);
    char *id = format("%s, outside its tests", program->label), *first = first_line(death->last_words);
    bool has_crashed = WIFSIGNALED(death->status) || (verdict && !after(verdict, "panic: "));
    record("result", "sssfss", id, program->label, has_crashed ? "crashed" : outcome, 0.0,
           verdict ? first_line(verdict) : format("%s%s%s", describe_ending(death->status), *first ? ": " : "", first),
           death->last_words);
    add_item(&names, program->label);
    record("blame", "il", death->pid, &names);
    program->has_gone_wrong |= has_crashed || strcmp(outcome, "skipped");
}

/* Lists the innermost tests that were running, and notes that none is any more. */
static struct list stop_tests(struct program *program) {
    struct list running = {0}, innermost = {0};
    EACH(struct test, test, program->tests)
        if (test->is_running) add_item(&running, test);
    EACH(struct test, test, running) {
        bool has_subtest = false;
        EACH(struct test, other, running) has_subtest |= is_within(other, test);
        if (!has_subtest) add_item(&innermost, test);
        pause_test(test);
        clear_text(&test->output);
    }
    return innermost;
}

static struct death start(struct program *program, struct list words, void (*read_line)(struct program *, char *)) {
    struct death death = {0};
    program->has_begun = program->has_summed_up = program->has_failures = program->was_ended_by_a_failure = false;
    clear_text(&program->last_words);
    death.status = run_command(program, words, read_line, &death.pid);
    if (program->dialect && program->dialect->end_output) program->dialect->end_output(program);
    death.suspects = stop_tests(program);
    death.last_words = format("%s", string_of(&program->last_words));
    return death;
}

static size_t count_progress(const struct program *program) {
    size_t count = program->done_count;
    EACH(struct test, test, program->tests) count += test->is_fatal;
    return count;
}

/* Returns why tests were left unrun, or null. */
static const char *run_tests(struct program *program, struct death *doubt) {
    for (;;) {
        size_t progress = count_progress(program);
        struct list words = program->dialect->command(program, doubt->pid);
        if (!words.count) return NULL;
        struct death death = start(program, words, program->dialect->read_line);
        int code = WIFEXITED(death.status) ? WEXITSTATUS(death.status) : -1;
        if (program->has_summed_up && !death.suspects.count) {
            if (code && !(program->has_failures && code == program->dialect->failure_code))
                blame_program(program, &death, "error");
            return NULL;
        }
        /* To exit with 0 before the tests is how a Go package skips them all. */
        if (!program->has_begun) blame_program(program, &death, code ? "unloadable" : "skipped");
        if (!program->has_begun) return program->tests.count ? "it did not start again" : NULL;

        printf("\n[hwmatrix: %s ended early; its remaining tests follow]\n", program->label);
        if (!program->was_ended_by_a_failure) {
            if (death.suspects.count > 1 && !doubt->pid) {
                *doubt = death;
                continue;
            }
            if (death.suspects.count) blame(program, &death, death.suspects);
            else blame_program(program, &death, "error");
        }
        if (count_progress(program) == progress) return "it kept ending at the same place";
    }
}

static void keep_output(struct program *program, char *line) { pass_on(program, NULL, line); }

/* rustdoc takes any failure for a panic. Here the program must at least have started, and not have crashed. */
static bool has_panicked(const struct death *death) {
    int code = WIFEXITED(death->status) ? WEXITSTATUS(death->status) : 0;
    return code && code < BROKEN && !strstr(death->last_words, " not found (required by ");
}

static void record_settled(struct program *program) {
    char **words = (char **)program->words.items;
    record("result", "sssfss", program->label, program->label, words[0], 0.0, words[1], words[2]);
    program->has_gone_wrong = !strcmp(words[0], "failed");
    if (program->has_gone_wrong) puts(words[2]);
}

static void run_as_one_test(struct program *program) {
    if (program->is_settled) return record_settled(program);
    double started = now();
    struct death death = start(program, program->words, keep_output);
    if (program->should_panic && !death.status) death.last_words = "it should have panicked";
    if (program->should_panic ? !has_panicked(&death) : death.status) return blame_program(program, &death, "failed");
    record("result", "sssfss", program->label, program->label, "passed", now() - started, "", "");
}

int run_program(struct program *program, const char *group) {
    struct death doubt = {0};
    const char *why_unfinished = NULL;
    record(program->dialect ? "start group" : "start", "sss", program->label, program->label, group);
    record("process", "is", getpid(), program->label);
    printf("[hwmatrix: %s]\n", program->label);
    if (program->dialect) why_unfinished = run_tests(program, &doubt);
    else run_as_one_test(program);
    if (doubt.pid) settle_doubt(program, &doubt);
    if (why_unfinished)
        record("unfinished", "s", format("tests of %s never ran, since %s", program->label, why_unfinished));
    record("finish", "s", program->label);
    fflush(stdout);
    return why_unfinished ? UNFINISHED : program->has_gone_wrong ? TESTS_FAILED : ALL_WELL;
}
