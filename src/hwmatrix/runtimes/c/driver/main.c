/* Reads the plan, and runs as many programs at a time as there are processors.
 *
 *   test-driver PLAN
 */
#include "driver.h"

#include <sched.h>

/* With this around the programs, something is under way whenever the cell is stopped. */
#define ALL "the test programs"

static struct list programs, chosen;
static size_t workers;
static int worst;

static const struct dialect *dialect_named(const char *name) {
    return !strcmp(name, go_dialect.name) ? &go_dialect : !strcmp(name, libtest_dialect.name) ? &libtest_dialect : NULL;
}

static void read_plan(const char *path) {
    struct program *program = NULL;
    for (char **word = (char **)read_words(path).items; word && *word; word++) {
        if (!strcmp(*word, "link")) {
            require(!symlink(word[2], word[1]), format("cannot make %s", word[1]));
            word += 2;
        } else if (!strcmp(*word, "program")) {
            program = malloc(sizeof *program);
            require(program, "no memory");
            *program = (struct program){dialect_named(word[1]), word[2], word[3]};
            program->should_panic = !strcmp(word[1], "panic");
            program->is_settled = !strcmp(word[1], "settled");
            add_item(&programs, program);
            word += 3;
        } else if (!strcmp(*word, "alone")) {
            program->runs_alone = true;
        } else {
            add_item(strcmp(*word, "word") ? &program->variables : &program->words, word[1]);
            word++;
        }
    }
}

/* Notes the tests that an earlier start of the cell has dealt with. Returns whether any are left. */
static bool leave_out_chosen(struct program *program) {
    char *start = format("%s::", program->label);
    EACH(char, marked, chosen) {
        if (!strcmp(marked + 1, program->label)) return false;
        if (!after(marked + 1, start)) continue;
        struct test *test = test_named(program, after(marked + 1, start));
        test->is_done = true;
        test->is_fatal |= *marked == '!';
    }
    return true;
}

static void wait_until_at_most(size_t count) {
    for (int status; workers > count; workers--) {
        require(wait(&status) > 0, "cannot wait for a worker");
        int code = WIFEXITED(status) ? WEXITSTATUS(status) : BROKEN;
        if (code > worst) worst = code;
    }
}

int main(int count, char **arguments) {
    cpu_set_t allowed;
    size_t processors = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    require(count == 2, "no plan was given");
    open_record();
    read_plan(arguments[1]);
    char *chosen_file = format("%s.chosen", getenv("HWMATRIX_TEST_RECORD"));
    if (!access(chosen_file, F_OK)) chosen = read_words(chosen_file);

    record("start group", "sss", ALL, ALL, "");
    EACH(struct program, program, programs) {
        wait_until_at_most(program->runs_alone ? 0 : processors - 1);
        pid_t worker = fork();
        require(worker >= 0, "cannot start a process");
        if (!worker) _exit(leave_out_chosen(program) ? run_program(program, ALL) : ALL_WELL);
        workers++;
        if (program->runs_alone) wait_until_at_most(0);
    }
    wait_until_at_most(0);
    record("finish", "s", ALL);
    if (worst <= TESTS_FAILED) record("end", "ii", worst, 0);
    return worst == UNFINISHED ? TESTS_FAILED : worst;
}
