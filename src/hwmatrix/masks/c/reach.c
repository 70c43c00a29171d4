/* Finds where instructions start in an image, and how sure that is.
 *
 * Each function of the unwind table is first decoded from start to end. That alone proves nothing, since
 * it may hold data. An instruction counts only when control flow leads to it: from the function's start,
 * an exception handler, a jump table or a declared entry point.
 */
#include "scan.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 8, BATCH = 256, MIN_RUNGS = 8, RUNG_ALIGNMENT = 16 };

uint8_t shape_of(const struct instruction *instruction) {
    return instruction->length | instruction->action << SHAPE_ACTION_SHIFT | (instruction->flow ? SHAPE_TURNS : 0);
}

static void decode_function(struct worker *worker, struct function *function) {
    struct analysis *analysis = worker->analysis;
    size_t first_table = worker->tables.count;
    uint32_t label = 0;
    for (uint32_t address = function->start; address < function->end;) {
        struct instruction instruction = decode(analysis->image.bytes + address);
        analysis->shapes[address] = shape_of(&instruction);
        uint64_t loaded = note_references(worker, address, &instruction);
        if (loaded > function->start && loaded < function->end)
            label = loaded;
        else if (loaded && loaded % 4 == 0 && !has_fact(analysis, loaded, IN_CODE))
            APPEND(worker->tables, (struct table){loaded, loaded});
        function->jumps_indirectly |= instruction.flow == INDIRECT_JUMP;
        address += instruction.length;
        if (instruction.action == INVALID || address > function->end) function->may_hold_data = true;
    }
    function->computes_jumps = function->jumps_indirectly && label;
    if (!function->jumps_indirectly) worker->tables.count = first_table;
    /* A table may also hold distances from a label, as those of glibc's printf do. */
    for (size_t i = first_table, end = worker->tables.count; label && i < end; i++) {
        struct table table = {worker->tables.items[i].address, label};
        APPEND(worker->tables, table);
    }
}

/* What follows a call may be data: the callee may never return, or may only want its return address. */
static bool continues_after(const struct analysis *analysis, uint32_t address, const struct instruction *instruction) {
    uint64_t next = address + instruction->length, target = next + instruction->immediate;
    enum flow flow = instruction->flow;
    if (flow == JUMP || flow == INDIRECT_JUMP || flow == RETURN || flow == STOP) return false;
    if (flow != CALL && flow != INDIRECT_CALL && flow != KERNEL) return true;
    if (!has_fact(analysis, address, IN_FUNCTION)) return analysis->image.bytes[address] != BREAKPOINT;
    if (flow == CALL && has_fact(analysis, target, IN_FUNCTION) && !has_fact(analysis, target, STARTS_FUNCTION)) {
        function_at(&analysis->image, address)->may_hold_data = true;
        return false;
    }
    return has_fact(analysis, next, IN_FUNCTION) && !has_fact(analysis, next, STARTS_FUNCTION);
}

static void follow(struct worker *worker, enum certainty certainty) {
    struct analysis *analysis = worker->analysis;
    address_list *roots = &worker->roots[certainty];
    while (roots->count)
        for (uint32_t address = roots->items[--roots->count];
             has_fact(analysis, address, IN_CODE) && certainty_at(analysis, address) < certainty;) {
            uint8_t shape = analysis->shapes[address];
            if (certainty == CERTAIN && !shape) {
                APPEND(worker->roots[LIKELY], address);
                break;
            }
            analysis->facts[address] = (analysis->facts[address] & ~CERTAINTY) | certainty;
            if (shape && !(shape & SHAPE_TURNS)) {
                address += shape & SHAPE_LENGTH;
                continue;
            }
            struct instruction instruction = decode(analysis->image.bytes + address);
            if (!shape && certainty == LIKELY) note_references(worker, address, &instruction);
            uint32_t next = address + instruction.length;
            if (is_direct(instruction.flow)) APPEND(*roots, next + instruction.immediate);
            if (!continues_after(analysis, address, &instruction)) break;
            address = next;
        }
}

static void follow_function(struct worker *worker, struct function *function) {
    while (worker->tables.count) read_table(worker, worker->tables.items[--worker->tables.count]);
    APPEND(worker->roots[CERTAIN], function->start);
    read_landing_pads(&worker->analysis->image, function, &worker->roots[CERTAIN]);
    follow(worker, CERTAIN);
}

static void *work(void *argument) {
    struct worker *worker = argument;
    const struct image *image = &worker->analysis->image;
    for (size_t first;
         (first = __atomic_fetch_add(worker->next_function, BATCH, __ATOMIC_RELAXED)) < image->functions.count;)
        for (size_t i = first; i < first + BATCH && i < image->functions.count; i++)
            worker->visit(worker, image->functions.items + i);
    return NULL;
}

static void visit_functions(struct worker *workers, int count, void (*visit)(struct worker *, struct function *)) {
    pthread_t threads[MAX_THREADS];
    size_t next_function = 0;
    int started = 1;
    for (int i = 0; i < count; i++) workers[i].next_function = &next_function, workers[i].visit = visit;
    while (started < count && !pthread_create(threads + started, NULL, work, workers + started)) started++;
    work(workers);
    while (--started) pthread_join(threads[started], NULL);
}

static int thread_count(const struct image *image) {
    cpu_set_t allowed;
    size_t count = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    size_t useful = image->functions.count / (4 * BATCH) + 1;
    count = count < useful ? count : useful;
    return count < MAX_THREADS ? count : MAX_THREADS;
}

/* Hand-written code, such as glibc's memmove, may jump to a label plus a multiple of some size. That shows as
 * a row of aligned blocks to which nothing else leads, each after an instruction that turns control away. */
static void find_ladder(struct worker *worker, const struct function *function) {
    const struct analysis *analysis = worker->analysis;
    size_t first = worker->roots[LIKELY].count;
    bool follows_end = false;
    for (uint32_t at = function->start; at < function->end; at += analysis->shapes[at] & SHAPE_LENGTH) {
        struct instruction instruction = decode(analysis->image.bytes + at);
        if (instruction.is_padding) continue;
        if (follows_end && at % RUNG_ALIGNMENT == 0 && !certainty_at(analysis, at)) APPEND(worker->roots[LIKELY], at);
        follows_end = !continues_after(analysis, at, &instruction);
    }
    if (worker->roots[LIKELY].count - first < MIN_RUNGS) worker->roots[LIKELY].count = first;
}

static void mark_ranges(struct worker *worker) {
    struct analysis *analysis = worker->analysis;
    EACH(range, analysis->image.code) {
        memset(analysis->facts + range->start, IN_CODE, range->end - range->start);
        for (uint32_t at = range->start; range->is_stubs && at < range->end;
             at += decode(analysis->image.bytes + at).length)
            APPEND(worker->roots[LIKELY], at);
    }
    EACH(function, analysis->image.functions) {
        memset(analysis->facts + function->start, IN_CODE | IN_FUNCTION, function->end - function->start);
        /* Hand-written code may open its unwind entry before the padding that aligns it. */
        struct instruction first = {.is_padding = true};
        for (uint32_t at = function->start; first.is_padding && at < function->end; at += first.length) {
            analysis->facts[at] |= STARTS_FUNCTION;
            first = decode(analysis->image.bytes + at);
        }
    }
}

void find_instructions(struct analysis *analysis) {
    struct worker workers[MAX_THREADS] = {0};
    int count = thread_count(&analysis->image);
    for (int i = 0; i < count; i++) workers[i].analysis = analysis;
    mark_ranges(workers);
    visit_functions(workers, count, decode_function);
    sort_pointers(workers);
    visit_functions(workers, count, follow_function);

    EACH(entry, analysis->image.entries) APPEND(workers->roots[CERTAIN], *entry);
    for (struct worker *worker = workers; worker < workers + count; worker++)
        EACH(table, worker->tables) read_table(worker, *table);
    for (int i = 0; i < count; i++) follow(workers + i, CERTAIN);
    EACH(function, analysis->image.functions)
        if (function->computes_jumps) find_ladder(workers, function);
    for (enum certainty certainty = LIKELY; certainty > UNKNOWN; certainty--)
        for (int i = 0; i < count; i++) follow(workers + i, certainty);

    for (int i = 0; i < count; i++) {
        for (int certainty = 0; certainty <= CERTAIN; certainty++) free(workers[i].roots[certainty].items);
        free(workers[i].tables.items);
    }
}
