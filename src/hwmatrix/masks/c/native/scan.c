/* Decides for each page of an ELF file whether it may run in place.
 *
 * It may if each instruction on it that the model does not simply run can be patched, which takes the
 * certainty that it is an instruction and nothing else. Bytes that no control flow explains are decoded
 * at every offset. If any of them could be such an instruction, the page is left unchanged and is never
 * made executable: translate.c runs it, from the addresses at which it is really entered.
 *
 * To find where instructions start, each function of the unwind table is first decoded from start to end.
 * That alone proves nothing, since it may hold data. An instruction counts only when control flow leads to
 * it: from the function's start, an exception handler, a jump table or a declared entry point. Go's table
 * says more: of most functions, that they hold nothing but instructions.
 */
#include "native.h"

#include <pthread.h>
#include <sched.h>

/* What is known about one address of an image. */
enum {
    /* `shapes` caches the decoded instruction: its length, its action, and whether its flow is not NEXT. */
    SHAPE_LENGTH = 15, SHAPE_ACTION_SHIFT = 4, SHAPE_TURNS = 128,
    /* `facts` holds its certainty and these flags. */
    CERTAINTY = 3, IN_CODE = 4, IN_FUNCTION = 8, STARTS_FUNCTION = 16, REFERENCED = 32,
    IN_ONLY_CODE = 64, IN_ANYTHING = 128, /* The content of its function. */
};

/* How sure it is that an instruction starts at an address. */
enum certainty {
    UNKNOWN,
    POSSIBLE, /* Its address is taken, so it may as well be data. */
    LIKELY,   /* Control flow leads there, but no unwind entry confirms it. */
    CERTAIN,
};

struct analysis {
    struct image image;
    uint8_t *shapes, *facts; /* Each is indexed by address. */
};

static enum certainty certainty_at(const struct analysis *analysis, uint32_t address) {
    return analysis->facts[address] & CERTAINTY;
}

static bool has_fact(const struct analysis *analysis, uint64_t address, int fact) {
    return address < analysis->image.size && analysis->facts[address] & fact;
}

/* A possible jump table, whose entries are distances from `base`. */
struct table {
    uint32_t address, base;
};

/* The state of one thread. Threads share the arrays of the analysis, where they only ever add knowledge. */
struct worker {
    struct analysis *analysis;
    size_t *next_function;
    void (*visit)(struct worker *, struct function *);
    address_list roots[CERTAIN + 1]; /* The addresses that are still to be followed, by certainty. */
    LIST(struct table) tables;
};

/* First: weighing the addresses of code that instructions, jump tables and data refer to. */

enum { MIN_LABELS = 4, LEA = 0x8d };

/* How an address is used. In a file with a fixed address, any number may be one. */
enum use { ACCESSED, TAKEN, AS_NUMBER };

/* Notes an address that is used as a value. Unless a function starts there, it may be code or data. */
static void note_reference(struct worker *worker, uint64_t address, enum use use) {
    struct analysis *analysis = worker->analysis;
    if (address >= analysis->image.size) return;
    if (!(analysis->facts[address] & REFERENCED)) analysis->facts[address] |= REFERENCED;
    if (!has_fact(analysis, address, IN_CODE)) return;
    if ((analysis->facts[address] & (STARTS_FUNCTION | IN_ANYTHING)) == STARTS_FUNCTION && use != ACCESSED) return;
    if (has_fact(analysis, address, IN_FUNCTION) && (use == ACCESSED || !has_fact(analysis, address, IN_ONLY_CODE)))
        function_at(&analysis->image, address)->may_hold_data = true;
    if (use == TAKEN || (use == AS_NUMBER && !has_fact(analysis, address, IN_FUNCTION)))
        APPEND(worker->roots[POSSIBLE], address);
}

/* Returns the address that the instruction loads with a RIP-relative LEA, or 0. */
static uint64_t note_references(struct worker *worker, uint32_t address, const struct instruction *instruction) {
    const struct image *image = &worker->analysis->image;
    bool is_lea = image->bytes[address + instruction->opcode_at] == LEA;
    if (image->has_fixed_address && !is_direct(instruction->flow)) {
        bool is_nearby = (uint64_t)instruction->immediate - address + PAGE < 2 * PAGE;
        if (instruction->immediate > 0) note_reference(worker, instruction->immediate, is_nearby ? TAKEN : AS_NUMBER);
        if (instruction->displacement > 0 && !instruction->rip_relative)
            note_reference(worker, instruction->displacement, AS_NUMBER);
    }
    if (!instruction->rip_relative) return 0;
    uint64_t target = (uint64_t)address + instruction->length + instruction->displacement;
    note_reference(worker, target, is_lea ? TAKEN : ACCESSED);
    return is_lea && target < image->size ? target : 0;
}

/* A table ends where the next referenced object begins, or at an entry that leads to no instruction. But a
 * compiler may point the cases that cannot happen at an empty label between functions. */
static void read_table(struct worker *worker, struct table table) {
    const struct analysis *analysis = worker->analysis;
    bool from_label = table.base != table.address;
    for (uint32_t place = table.address; place + 4 <= analysis->image.size; place += 4) {
        if (place != table.address && has_fact(analysis, place, REFERENCED)) return;
        int32_t distance;
        memcpy(&distance, analysis->image.bytes + place, 4);
        uint64_t target = (uint64_t)table.base + distance;
        if (!has_fact(analysis, target, IN_FUNCTION)) {
            if (from_label || !(has_fact(analysis, target, IN_CODE) || has_fact(analysis, target - 1, IN_CODE))) return;
            continue;
        }
        if (!analysis->shapes[target]) {
            if (!from_label) APPEND(worker->roots[POSSIBLE], target);
            return;
        }
        APPEND(worker->roots[from_label ? LIKELY : CERTAIN], target);
    }
}

static bool is_inner_instruction(const struct analysis *analysis, uint32_t address) {
    return analysis->shapes[address] && !has_fact(analysis, address, STARTS_FUNCTION);
}

/* A row of pointers into the bodies of functions, one of which jumps indirectly, is a table of labels.
 * Any other pointer may lead to data. */
static void sort_pointers(struct worker *worker) {
    struct analysis *analysis = worker->analysis;
    if (!analysis->image.pointers.count) return;
    const uint32_t *pointer = analysis->image.pointers.items, *end = pointer + analysis->image.pointers.count;
    while (pointer < end) {
        const uint32_t *row_end = pointer;
        bool is_used = false;
        for (; row_end < end && is_inner_instruction(analysis, *row_end); row_end++)
            is_used |= function_at(&analysis->image, *row_end)->jumps_indirectly;
        if (is_used && row_end - pointer >= MIN_LABELS)
            while (pointer < row_end) APPEND(worker->roots[CERTAIN], *pointer++);
        else
            do note_reference(worker, *pointer, analysis->image.has_fixed_address ? AS_NUMBER : TAKEN);
            while (++pointer < row_end);
    }
}

/* Second: finding where instructions start, and how sure that is. */

enum { MAX_THREADS = 8, BATCH = 256, MIN_RUNGS = 8, RUNG_ALIGNMENT = 16, MAX_BASES = 4 };
static const uint8_t UD2[] = {0x0f, 0x0b};

static uint8_t shape_of(const struct instruction *instruction) {
    return instruction->length | instruction->action << SHAPE_ACTION_SHIFT | (instruction->flow ? SHAPE_TURNS : 0);
}

static void add_label(uint32_t labels[MAX_BASES], uint32_t *count, uint32_t label) {
    for (uint32_t i = 0; i < *count; i++)
        if (labels[i] == label) return;
    if (*count < MAX_BASES) labels[(*count)++] = label;
}

static void decode_function(struct worker *worker, struct function *function) {
    struct analysis *analysis = worker->analysis;
    size_t first_table = worker->tables.count;
    uint32_t labels[MAX_BASES], label_count = 0;
    for (uint32_t address = function->start; address < function->end;) {
        struct instruction instruction = decode(analysis->image.bytes + address);
        analysis->shapes[address] = shape_of(&instruction);
        uint64_t loaded = note_references(worker, address, &instruction);
        if (loaded > function->start && loaded < function->end)
            add_label(labels, &label_count, loaded);
        else if (loaded && loaded % 4 == 0 && !has_fact(analysis, loaded, IN_CODE))
            APPEND(worker->tables, (struct table){loaded, loaded});
        function->jumps_indirectly |= instruction.flow == INDIRECT_JUMP;
        address += instruction.length;
        /* Hand-written code has UD2 after a computed jump only to stop the CPU from running ahead into more code. */
        if (instruction.flow == INDIRECT_JUMP && address + sizeof UD2 < function->end &&
            !memcmp(analysis->image.bytes + address, UD2, sizeof UD2))
            APPEND(worker->roots[LIKELY], address + sizeof UD2);
        if (instruction.action == INVALID || address > function->end) function->may_hold_data = true;
    }
    function->computes_jumps = function->jumps_indirectly && label_count;
    if (!function->jumps_indirectly) worker->tables.count = first_table;
    /* A table may also hold distances from a label, as those of glibc's printf do. */
    for (size_t i = first_table, end = worker->tables.count; i < end; i++)
        for (uint32_t base = 0; base < label_count; base++) {
            struct table table = {worker->tables.items[i].address, labels[base]};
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
    bool enters_body = has_fact(analysis, target, IN_FUNCTION) && !has_fact(analysis, target, STARTS_FUNCTION);
    /* The body of another function is no such sign: older glibc has two ways into each system call. */
    if (flow == CALL && enters_body && !has_fact(analysis, address, IN_ONLY_CODE) &&
        function_at(&analysis->image, target) == function_at(&analysis->image, address)) {
        function_at(&analysis->image, address)->may_hold_data = true;
        return false;
    }
    return has_fact(analysis, next, IN_FUNCTION) && !has_fact(analysis, next, STARTS_FUNCTION);
}

/* Gives what `follow` needs of an instruction. The usual branches are not decoded a second time. */
static struct instruction recall(const uint8_t *code, uint8_t shape) {
    static const uint8_t SHORT[256] = {[0x70 ... 0x7f] = BRANCH, [0xeb] = JUMP};
    static const uint8_t NEAR[256] = {[0xe8] = CALL, [0xe9] = JUMP};
    uint8_t length = shape & SHAPE_LENGTH;
    if (length == 2 && SHORT[*code]) return (struct instruction){2, .flow = SHORT[*code], .immediate = (int8_t)code[1]};
    enum flow flow = length == 5 ? NEAR[*code] : length == 6 && *code == 0x0f && code[1] >> 4 == 8 ? BRANCH : NEXT;
    if (flow == NEXT) return decode(code);
    int32_t distance;
    memcpy(&distance, code + length - sizeof distance, sizeof distance);
    return (struct instruction){length, .flow = flow, .immediate = distance};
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
            struct instruction instruction = recall(analysis->image.bytes + address, shape);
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
    const uint8_t *shapes = worker->analysis->shapes;
    if (function->content == ONLY_CODE && !function->may_hold_data)
        for (uint32_t at = function->start, next; (next = at + (shapes[at] & SHAPE_LENGTH)) < function->end; at = next)
            if (shapes[at] & SHAPE_TURNS) APPEND(worker->roots[CERTAIN], next);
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
    for (int i = 0; i < count; i++) {
        workers[i].next_function = &next_function;
        workers[i].visit = visit;
    }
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
        int content = function->content == ONLY_CODE ? IN_ONLY_CODE : function->content == ANYTHING ? IN_ANYTHING : 0;
        memset(analysis->facts + function->start, IN_CODE | IN_FUNCTION | content, function->end - function->start);
        /* Hand-written code may open its unwind entry before the padding that aligns it. */
        struct instruction first = {.is_padding = true};
        for (uint32_t at = function->start; first.is_padding && at < function->end; at += first.length) {
            analysis->facts[at] |= STARTS_FUNCTION;
            first = decode(analysis->image.bytes + at);
        }
    }
}

static void find_instructions(struct analysis *analysis) {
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

/* Third: the verdict on each page. */

struct verdicts {
    struct analysis *analysis;
    uint8_t *guarded; /* One byte for each page of the file. */
    address_list patches;
};

static uint8_t shape_at(const struct analysis *analysis, uint32_t address) {
    if (analysis->shapes[address]) return analysis->shapes[address];
    struct instruction instruction = decode(analysis->image.bytes + address);
    return shape_of(&instruction);
}

/* Returns how many bytes from here on cannot be anything but filler, or tables and markers that never run. */
static uint32_t harmless_bytes(const struct analysis *analysis, uint32_t address) {
    if (!(analysis->facts[address] & IN_CODE) || analysis->facts[address] & IN_ANYTHING)
        EACH(range, analysis->image.inert)
            if (range->start <= address && address < range->end) return range->end - address;
    struct instruction instruction = decode(analysis->image.bytes + address);
    return instruction.is_padding ? instruction.length : 0;
}

static bool may_patch(const struct analysis *analysis, uint32_t address, const struct function **function) {
    if (certainty_at(analysis, address) != CERTAIN) return false;
    if (!*function || address >= (*function)->end) *function = function_at(&analysis->image, address);
    return !(*function)->may_hold_data;
}

/* Tells whether an instruction of a function starts here that simply runs, and that no other one overlaps. */
static bool is_ordinary(const struct analysis *analysis, uint32_t address) {
    uint8_t shape = analysis->shapes[address];
    uint64_t later_facts;
    memcpy(&later_facts, analysis->facts + address + 1, sizeof later_facts);
    unsigned rest = (shape & SHAPE_LENGTH) - 1;
    if (certainty_at(analysis, address) != CERTAIN || shape >> SHAPE_ACTION_SHIFT & 7 || rest >= 8) return false;
    return !(later_facts & 0x0101010101010101 * CERTAINTY & ((1ULL << 8 * rest) - 1));
}

static void judge_segment(struct verdicts *verdicts, const Elf64_Phdr *segment) {
    const struct analysis *analysis = verdicts->analysis;
    const struct function *function = NULL;
    uint32_t to_offset = segment->p_offset - segment->p_vaddr, end = segment->p_vaddr + segment->p_filesz;
    uint32_t instruction_end = 0, harmless_end = 0;
    for (uint32_t address = segment->p_vaddr; address < end; address++) {
        if (address >= instruction_end) /* This is the fast way over nearly all code. */
            while (address + MAX_LENGTH < end && is_ordinary(analysis, address))
                address += analysis->shapes[address] & SHAPE_LENGTH;
        enum certainty certainty = certainty_at(analysis, address);
        if (!certainty && (address < instruction_end || address < harmless_end)) continue;
        uint8_t *guarded = verdicts->guarded + (address + to_offset) / PAGE;
        if (!certainty && *guarded) continue;
        if (!certainty && (harmless_end = address + harmless_bytes(analysis, address)) > address) continue;

        uint8_t shape = shape_at(analysis, address);
        enum action action = shape >> SHAPE_ACTION_SHIFT & 7;
        if (needs_patch(action)) {
            uint32_t place = address + (action == WEAKEN ? decode(analysis->image.bytes + address).repeat_at : 0);
            bool overlaps = address < instruction_end;
            for (uint32_t inner = address + 1; inner <= place; inner++)
                overlaps |= certainty_at(analysis, inner) != UNKNOWN;
            if (!overlaps && may_patch(analysis, address, &function))
                APPEND(verdicts->patches, (place + to_offset) << 2 | action);
            else
                *guarded = true;
        }
        if (certainty >= LIKELY && address + (shape & SHAPE_LENGTH) > instruction_end)
            instruction_end = address + (shape & SHAPE_LENGTH);
    }
}

/* Only pages with code are candidates. The loader may map others as executable, but nothing declares them so. */
static void admit_code_pages(struct verdicts *verdicts) {
    const struct image *image = &verdicts->analysis->image;
    EACH(segment, image->code_segments) EACH(range, image->code) {
        if (range->start < segment->p_vaddr || range->end > segment->p_vaddr + segment->p_filesz) continue;
        for (uint64_t address = page_of(range->start); address < range->end; address += PAGE)
            verdicts->guarded[(address - segment->p_vaddr + segment->p_offset) / PAGE] = false;
    }
}

static struct scan *pack(const struct verdicts *verdicts, uint32_t page_count) {
    struct scan *scan = allocate(sizeof *scan + 4 * verdicts->patches.count + page_count);
    scan->page_count = page_count;
    EACH(patch, verdicts->patches)
        if (!verdicts->guarded[patch_offset(*patch) / PAGE]) scan->patches[scan->patch_count++] = *patch;
    uint8_t *in_place = (uint8_t *)(scan->patches + scan->patch_count);
    for (uint32_t page = 0; page < page_count; page++) in_place[page] = !verdicts->guarded[page];
    return scan;
}

/* The patches come out in order, and each page gets one verdict, only if the segments are in order in the file. */
static bool segments_are_in_order(const struct image *image) {
    uint64_t end = 0;
    EACH(segment, image->code_segments) {
        if (page_of(segment->p_offset) < end) return false;
        end = page_end(segment->p_offset + segment->p_filesz);
    }
    return true;
}

struct scan *scan_file(int fd, struct contents file) {
    struct analysis analysis = {0};
    uint32_t page_count = page_end(file.size) / PAGE;
    struct verdicts verdicts = {&analysis, memset(allocate(page_count), true, page_count)};
    if (load_image(&analysis.image, fd, file) && !analysis.image.is_for_arm && segments_are_in_order(&analysis.image)) {
        size_t size = analysis.image.size;
        uint8_t *arrays =
            mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (arrays == MAP_FAILED) abort();
        madvise(arrays, 2 * size, MADV_HUGEPAGE);
        analysis.shapes = arrays;
        analysis.facts = arrays + size;
        find_instructions(&analysis);
        admit_code_pages(&verdicts);
        EACH(segment, analysis.image.code_segments) judge_segment(&verdicts, segment);
        munmap(arrays, 2 * size);
    }
    free_image(&analysis.image);
    struct scan *scan = pack(&verdicts, page_count);
    free(verdicts.guarded);
    free(verdicts.patches.items);
    return scan;
}
