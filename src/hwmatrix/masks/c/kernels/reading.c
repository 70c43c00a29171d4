/* Tells a function's instructions from the data that it may hold. */
#include "kernels.h"

/* Data does not decode, by chance, as so many different instructions that need a feature. Nor does it as a whole
 * function with so many different ones of any sort. */
enum { WITH_FEATURES = 4, OF_ANY_SORT = 10, OPCODE_BYTES = 4 };

static bool is_plausible(const struct step *step) { return step->sort != ODD && step->sort != NO_INSTRUCTION; }

/* Decodes one instruction after another, for as long as they look like code. Returns where they end. */
uint32_t read_in_a_row(const struct survey *survey, uint32_t start, uint32_t end, step_list *steps) {
    steps->count = 0;
    while (start < end) {
        struct step step = step_at(&survey->image, start);
        if (!is_plausible(&step) || step.length > end - start) break;
        if (step.target && !has_fact(survey, step.target, IN_CODE)) break;
        APPEND(*steps, step);
        start += step.length;
    }
    return start;
}

/* Says whether the bytes that follow an instruction run after it. A call to `abort` may have data behind it. */
bool comes_back(const struct survey *survey, const struct step *step) {
    if (is_last(step) || step->sort == NO_INSTRUCTION) return false;
    if (!is_call(step) && step->flow != KERNEL) return true;
    if (step->target && only_wants_return_address(&survey->image, step->target)) return false;
    return !step->is_padding && !has_fact(survey, end_of_step(step), ACCESSED | TAKEN);
}

/* Says whether so many different instructions are of this sort or a later one. */
static bool has_different(const struct survey *survey, const struct step *steps, size_t count, enum sort lowest,
                          uint32_t wanted) {
    uint32_t seen[OF_ANY_SORT], distinct = 0;
    for (size_t i = 0; i < count && distinct < wanted; i++) {
        unsigned size = steps[i].length < OPCODE_BYTES ? steps[i].length : OPCODE_BYTES;
        uint32_t opcode = number_at(&survey->image, steps[i].address, size), known = 0;
        while (known < distinct && seen[known] != opcode) known++;
        if (steps[i].sort >= lowest && known == distinct) seen[distinct++] = opcode;
    }
    return distinct == wanted;
}

bool ends_as_a_function(const struct step *steps, size_t count) {
    while (count > 1 && steps[count - 1].is_padding) count--;
    return count && is_last(steps + count - 1);
}

bool is_unlike_data(const struct survey *survey, const struct step *steps, size_t count, bool is_all_code) {
    if (has_different(survey, steps, count, FIRST_FEATURE, WITH_FEATURES)) return true;
    if (!is_all_code || !ends_as_a_function(steps, count)) return false;
    return has_different(survey, steps, count, BASELINE, OF_ANY_SORT);
}

/* An address within a function is that of a label if the function jumps indirectly, and otherwise of data. */
static bool holds_data(const struct survey *survey, struct candidate function, const step_list *steps) {
    int signs = ACCESSED | TAKEN;
    EACH(step, *steps) {
        if (step->flow == INDIRECT_JUMP) signs = ACCESSED;
        if (step->flow == CALL && only_wants_return_address(&survey->image, step->target)) return true;
    }
    for (uint32_t at = function.start + 1; at < function.end; at++)
        if (survey->facts[at] & signs) return true;
    return false;
}

/* Keeps only the instructions that control flow leads to from the function's start. */
static void follow_flow(struct survey *survey, struct candidate function, step_list *steps) {
    address_list roots = {0};
    APPEND(roots, function.start);
    while (roots.count)
        for (uint32_t at = roots.items[--roots.count];
             function.start <= at && at < function.end && !has_fact(survey, at, VISITED);) {
            struct step step = step_at(&survey->image, at);
            survey->facts[at] |= VISITED;
            if (step.target) APPEND(roots, step.target);
            if (!comes_back(survey, &step)) break;
            at += step.length;
        }
    free(roots.items);
    steps->count = 0;
    for (uint32_t at = function.start, taken_up_to = at; at < function.end; at++) {
        if (!has_fact(survey, at, VISITED)) continue;
        survey->facts[at] &= ~VISITED;
        if (at < taken_up_to) continue; /* A jump into an instruction, as over a LOCK prefix. */
        APPEND(*steps, step_at(&survey->image, at));
        taken_up_to = end_of_step(steps->items + steps->count - 1);
    }
}

/* Lists a function's instructions, in order. */
void read_function(struct survey *survey, struct candidate function, step_list *steps) {
    bool is_all_code = read_in_a_row(survey, function.start, function.end, steps) == function.end;
    if (!is_all_code || holds_data(survey, function, steps)) follow_flow(survey, function, steps);
}
