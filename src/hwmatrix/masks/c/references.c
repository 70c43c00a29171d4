/* Weighs the addresses of code that instructions, jump tables and data refer to. */
#include "scan.h"

#include <string.h>

enum { MIN_LABELS = 4, LEA = 0x8d };

/* How an address is used. In a file with a fixed address, any number may be one. */
enum use { ACCESSED, TAKEN, AS_NUMBER };

/* Notes an address that is used as a value. Unless a function starts there, it may be code or data. */
static void note_reference(struct worker *worker, uint64_t address, enum use use) {
    struct analysis *analysis = worker->analysis;
    if (address >= analysis->image.size) return;
    if (!(analysis->facts[address] & REFERENCED)) analysis->facts[address] |= REFERENCED;
    if (!has_fact(analysis, address, IN_CODE)) return;
    if (has_fact(analysis, address, STARTS_FUNCTION) && use != ACCESSED) return;
    if (has_fact(analysis, address, IN_FUNCTION)) function_at(&analysis->image, address)->may_hold_data = true;
    if (use == TAKEN || (use == AS_NUMBER && !has_fact(analysis, address, IN_FUNCTION)))
        APPEND(worker->roots[POSSIBLE], address);
}

/* Returns the address that the instruction loads with a RIP-relative LEA, or 0. */
uint64_t note_references(struct worker *worker, uint32_t address, const struct instruction *instruction) {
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

/* A table ends where the next referenced object begins, or at an entry that leads to no instruction. */
void read_table(struct worker *worker, struct table table) {
    const struct analysis *analysis = worker->analysis;
    bool from_label = table.base != table.address;
    for (uint32_t place = table.address; place + 4 <= analysis->image.size; place += 4) {
        if (place != table.address && has_fact(analysis, place, REFERENCED)) return;
        int32_t distance;
        memcpy(&distance, analysis->image.bytes + place, 4);
        uint64_t target = (uint64_t)table.base + distance;
        if (!has_fact(analysis, target, IN_FUNCTION)) return;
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
void sort_pointers(struct worker *worker) {
    struct analysis *analysis = worker->analysis;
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
