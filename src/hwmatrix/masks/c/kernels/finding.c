/* Finds the functions of a file. The unwind table and Go's table list most. Hand-written kernels, though, often lie
 * in the gaps between those, where a stripped file says nothing about them. */
#include "kernels.h"

static bool is_in_gap(const struct survey *survey, uint64_t address) {
    return has_fact(survey, address, IN_CODE) && !has_fact(survey, address, IN_LISTED_FUNCTION);
}

static void note_references(struct survey *survey, const struct step *step, address_list *roots) {
    if (has_fact(survey, step->accessed, IN_CODE)) survey->facts[step->accessed] |= ACCESSED;
    if (has_fact(survey, step->taken, IN_CODE)) survey->facts[step->taken] |= TAKEN;
    if (!step->target || !has_fact(survey, step->target, IN_CODE)) return;
    bool leaves_listed_function = is_in_gap(survey, step->target) && !is_in_gap(survey, step->address);
    if (step->flow == CALL || leaves_listed_function) survey->facts[step->target] |= ENTERED;
    if (is_in_gap(survey, step->target)) APPEND(*roots, step->target);
}

static void follow_into_gaps(struct survey *survey, address_list *roots) {
    while (roots->count)
        for (uint32_t at = roots->items[--roots->count]; is_in_gap(survey, at) && !has_fact(survey, at, REACHED);) {
            struct step step = step_at(&survey->image, at);
            survey->facts[at] |= REACHED;
            note_references(survey, &step, roots);
            if (!comes_back(survey, &step)) break;
            at += step.length;
        }
}

static void note_main(struct survey *survey) {
    uint64_t at = survey->image.entry_point;
    for (struct step step = {0}; has_fact(survey, at, IN_CODE) && !is_last(&step); at += step.length) {
        step = step_at(&survey->image, at);
        if (has_fact(survey, step.taken, IN_CODE)) survey->facts[step.taken] |= LIKELY_CALLED;
    }
}

static void gather_facts(struct survey *survey) {
    struct image *image = &survey->image;
    address_list roots = {0};
    step_list steps = {0};
    EACH(range, image->code)
        memset(survey->facts + range->start, IN_CODE | range->is_stubs * IN_LISTED_FUNCTION, range->end - range->start);
    EACH(function, image->functions)
        memset(survey->facts + function->start, IN_CODE | IN_LISTED_FUNCTION, function->end - function->start);
    EACH(pointer, image->pointers) survey->facts[*pointer] |= TAKEN | LIKELY_CALLED;
    EACH(entry, image->entries) {
        survey->facts[*entry] |= ENTERED;
        APPEND(roots, *entry);
    }
    EACH(function, image->functions) {
        read_function(survey, (struct candidate){function->start, function->end}, &steps);
        EACH(step, steps) note_references(survey, step, &roots);
    }
    follow_into_gaps(survey, &roots);
    note_main(survey);
    free(roots.items);
    free(steps.items);
}

/* Returns how many of a row of instructions make up its first function. That ends where control cannot go on, if
 * no branch leads past that place, other than a jump forward. After an indirect jump, what follows may be a case of
 * a switch. `earliest` has for each instruction the lowest address that a branch leads to from there on. */
static size_t first_function_in(const struct step *steps, const uint32_t *earliest, size_t count) {
    uint32_t furthest = 0, end = end_of_step(steps + count - 1);
    for (size_t i = 0; i + 1 < count; i++) {
        if (steps[i].flow == INDIRECT_JUMP) break;
        if (steps[i].flow == BRANCH && steps[i].target > furthest && steps[i].target < end) furthest = steps[i].target;
        if (is_last(steps + i) && furthest <= steps[i].address && earliest[i + 1] > steps[i].address) return i + 1;
    }
    return count;
}

static uint32_t *earliest_targets(const step_list *row) {
    uint32_t *earliest = allocate(row->count * sizeof *earliest), lowest = UINT32_MAX;
    for (size_t i = row->count; i--;) {
        const struct step *step = row->items + i;
        bool may_stay_inside = step->flow == BRANCH || (step->flow == JUMP && step->target != row->items->address);
        if (may_stay_inside && step->target < lowest && step->target >= row->items->address) lowest = step->target;
        earliest[i] = lowest;
    }
    return earliest;
}

/* Divides a stretch of a gap, in which nothing else is known to start. A part is sure to be code if sure code leads
 * to it, if it is unlike data, if it is a whole function that is likely to be called, or if it follows such a part
 * and all the stretch is like code. */
static void divide_stretch(struct survey *survey, uint32_t start, uint32_t end, step_list *row, candidate_list *found) {
    bool is_all_code = read_in_a_row(survey, start, end, row) == end, follows_sure_code = false;
    if (!is_all_code && has_fact(survey, start, REACHED)) {
        APPEND(*found, (struct candidate){start, end, SURE});
        return;
    }
    uint32_t *earliest = earliest_targets(row);
    for (size_t first = 0, count; first < row->count; first += count) {
        const struct step *steps = row->items + first;
        count = steps->is_padding ? 1 : first_function_in(steps, earliest + first, row->count - first);
        bool is_whole = is_all_code && ends_as_a_function(steps, count);
        bool is_sure = has_fact(survey, steps->address, REACHED) || is_unlike_data(survey, steps, count, is_all_code) ||
                       (is_whole && has_fact(survey, steps->address, LIKELY_CALLED));
        enum trust trust = is_sure || follows_sure_code ? SURE : DOUBTED;
        if (is_sure || is_whole)
            APPEND(*found, (struct candidate){steps->address, end_of_step(steps + count - 1), trust});
        follows_sure_code |= is_sure;
    }
    free(earliest);
}

/* Says whether the end of a stretch lies within one of its instructions. Code may take such an address to reach a
 * table nearby, and in a file with a fixed address it may be any number. */
static bool ends_in_instruction(const struct survey *survey, uint32_t start, uint32_t end, step_list *row) {
    uint32_t last = read_in_a_row(survey, start, end, row);
    if (last == end || step_at(&survey->image, last).length <= end - last) return false;
    return has_fact(survey, start, REACHED) || is_unlike_data(survey, row->items, row->count, false);
}

static uint32_t end_of_stretch(const struct survey *survey, uint32_t start, step_list *row) {
    uint32_t end = start + 1;
    while (is_in_gap(survey, end) && !has_fact(survey, end, ENTERED) &&
           (!has_fact(survey, end, ACCESSED | TAKEN) || ends_in_instruction(survey, start, end, row)))
        end++;
    return end;
}

/* Go's table also lists assembly, in which a whole "function" may be a table. */
static struct candidate judge_listed(const struct survey *survey, const struct function *function, step_list *row) {
    struct candidate candidate = {function->start, function->end, function->may_hold_data ? SPARED : SURE};
    if (function->content != ANYTHING || has_fact(survey, function->start, ENTERED)) return candidate;
    if (read_in_a_row(survey, function->start, function->end, row) != function->end) candidate.end = candidate.start;
    if (!is_unlike_data(survey, row->items, row->count, true)) candidate.trust = DOUBTED;
    return candidate;
}

static candidate_list list_candidates(struct survey *survey) {
    const struct image *image = &survey->image;
    const struct function *listed = image->functions.items;
    size_t next = 0;
    candidate_list found = {0};
    step_list row = {0};
    EACH(segment, image->code_segments)
        for (uint32_t at = segment->p_vaddr, end; at < segment->p_vaddr + segment->p_filesz; at = end) {
            end = at + 1;
            if (next < image->functions.count && listed[next].start == at) {
                APPEND(found, judge_listed(survey, listed + next, &row));
                end = listed[next++].end;
            } else if (is_in_gap(survey, at)) {
                end = end_of_stretch(survey, at, &row);
                if (has_fact(survey, at, REACHED) || !has_fact(survey, at, ACCESSED))
                    divide_stretch(survey, at, end, &row, &found);
            }
        }
    free(row.items);
    return found;
}

/* Returns the functions in order. One that turns out to be sure code makes what it leads to sure as well. */
candidate_list find_candidates(struct survey *survey) {
    enum { MAX_ROUNDS = 4 };
    gather_facts(survey);
    for (int round = 1;; round++) {
        candidate_list found = list_candidates(survey);
        address_list roots = {0};
        EACH(function, found)
            if (function->trust == SURE && is_in_gap(survey, function->start) &&
                !has_fact(survey, function->start, REACHED) && !step_at(&survey->image, function->start).is_padding)
                APPEND(roots, function->start);
        bool is_settled = !roots.count || round == MAX_ROUNDS;
        if (!is_settled) follow_into_gaps(survey, &roots);
        free(roots.items);
        if (is_settled) return found;
        free(found.items);
    }
}
