/* Copies guarded code, from the address at which it was entered, into a form that is safe to run.
 *
 * That address is a true instruction start, and so is whatever control flow leads to from there. Each
 * instruction is copied as it is, or replaced as a patch would replace it. Direct branches stay within the
 * copy as far as they can. All else leaves for the original address, where it faults again if that is guarded.
 * Calls push the original return address, so the program never sees an address of the copy.
 */
#include "native.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_PREDICTED_RETURNS = 64 };

/* A 32-bit distance in the copy that is still to be filled in. */
struct link {
    uint32_t at;
    uint64_t target;
};

/* The target of a link that leads to the shared code for RET. */
static const uint64_t RETURNS = 0;

struct writer {
    struct translation *translation;
    const struct window *window;
    LIST(uint8_t) code;
    LIST(struct link) links;
    LIST(uint64_t) return_addresses;
    uint32_t copy_of[WINDOW]; /* For each address of the window: 1 + the offset of its copy, or 0. */
    bool is_closed;           /* No further instruction is to be copied. */
};

static void emit(struct writer *writer, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) APPEND(writer->code, ((const uint8_t *)bytes)[i]);
}

#define EMIT(...) emit(writer, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

static uint64_t here(const struct writer *writer) { return writer->translation->start + writer->code.count; }

static void mark_origin(struct writer *writer, uint64_t source) {
    APPEND(writer->translation->origins, (struct origin){here(writer), source});
}

static void emit_link(struct writer *writer, uint64_t target) {
    APPEND(writer->links, (struct link){writer->code.count, target});
    EMIT(0, 0, 0, 0);
}

static void emit_jump(struct writer *writer, uint64_t target) {
    mark_origin(writer, target);
    EMIT(0xe9);
    emit_link(writer, target);
}

static void emit_exit(struct writer *writer, uint64_t target) {
    mark_origin(writer, target);
    EMIT(0xff, 0x25, 0, 0, 0, 0); /* jmp [rip] */
    emit(writer, &target, 8);
}

static void emit_push(struct writer *writer, uint64_t value) {
    EMIT(0xff, 0x35, 2, 0, 0, 0, 0xeb, 8); /* push [rip+2]; jmp over the value */
    emit(writer, &value, 8);
}

static bool in_window(const struct writer *writer, uint64_t address) {
    return writer->window->start <= address && address < writer->window->end;
}

/* Returns the displacement that a RIP-relative operand needs if its instruction is copied next. */
static int64_t moved_displacement(const struct writer *writer, uint64_t address,
                                  const struct instruction *instruction) {
    return instruction->rip_relative ? instruction->displacement + (int64_t)(address - here(writer)) : 0;
}

static uint8_t *emit_copy(struct writer *writer, uint64_t address, const struct instruction *instruction) {
    int32_t displacement = moved_displacement(writer, address, instruction);
    emit(writer, writer->window->bytes + (address - writer->window->start), instruction->length);
    uint8_t *copy = writer->code.items + writer->code.count - instruction->length;
    if (instruction->rip_relative) memcpy(copy + instruction->displacement_at, &displacement, 4);
    if (instruction->action == WEAKEN) copy[instruction->repeat_at] = IDLE_PREFIX;
    return copy;
}

/* Emits the equivalent of one instruction. Returns whether the next one follows it. */
static bool emit_instruction(struct writer *writer, uint64_t address, const struct instruction *instruction) {
    const uint8_t *code = writer->window->bytes + (address - writer->window->start);
    uint64_t next = address + instruction->length, target = next + instruction->immediate;
    mark_origin(writer, address);
    if (instruction->action == TRAP || instruction->action == INVALID) return EMIT(INVALID_OPCODE), false;
    if (instruction->action == ANSWER) return EMIT(BREAKPOINT), true;
    switch (instruction->flow) {
    case JUMP:
        EMIT(0xe9);
        emit_link(writer, target);
        return false;
    case BRANCH:
        EMIT(0x0f, 0x80 | (code[instruction->opcode_at] & 15));
        emit_link(writer, target);
        return true;
    case COUNTED_BRANCH:
        emit(writer, code, instruction->opcode_at + 1);
        EMIT(2, 0xeb, 5); /* If it is taken, it skips a short jump over the long one. */
        emit_jump(writer, target);
        return true;
    case CALL:
        emit_push(writer, next);
        emit_jump(writer, target);
        if (in_window(writer, target) && writer->return_addresses.count < MAX_PREDICTED_RETURNS)
            APPEND(writer->return_addresses, next);
        return false;
    case INDIRECT_CALL:
        emit_copy(writer, address, instruction)[instruction->modrm_at] |= 0x20; /* It becomes a PUSH. */
        EMIT(0x8f, 0x44, 0x24, 0xf0);                                           /* pop [rsp-16] */
        emit_push(writer, next);
        EMIT(0xff, 0x64, 0x24, 0xf8); /* jmp [rsp-8] */
        return false;
    case RETURN:
        EMIT(0xe9);
        emit_link(writer, RETURNS);
        return false;
    case KERNEL: /* The kernel may change the code that follows. */
        emit_copy(writer, address, instruction);
        emit_exit(writer, next);
        return false;
    default:
        emit_copy(writer, address, instruction);
        return instruction->flow == NEXT;
    }
}

/* Decodes the instruction at an address. Returns false if it is not to be a part of this copy. */
static bool take_instruction(struct writer *writer, uint64_t address, struct instruction *instruction) {
    struct translation *translation = writer->translation;
    if (writer->is_closed || !in_window(writer, address)) return false;
    *instruction = decode(writer->window->bytes + (address - writer->window->start));
    int64_t displacement = moved_displacement(writer, address, instruction);
    uint64_t next = address + instruction->length;
    bool is_out_of_reach = displacement != (int32_t)displacement && instruction->action != TRAP;
    if (next > writer->window->readable_end || is_out_of_reach) return false;
    if (address < translation->source_start) translation->source_start = address;
    if (next > translation->source_end) translation->source_end = next;
    return true;
}

static uint32_t *copy_of(struct writer *writer, uint64_t address) {
    return in_window(writer, address) ? writer->copy_of + (address - writer->window->start) : NULL;
}

/* Returns the offset of the code that stands for an address, and writes that code if there is none yet. */
static uint32_t code_for(struct writer *writer, uint64_t address, bool one_instruction) {
    uint32_t start = writer->code.count, *copy = copy_of(writer, address);
    if (copy && *copy) return *copy - 1;
    for (struct instruction instruction;; address += instruction.length, copy = copy_of(writer, address)) {
        if (copy && *copy) return emit_jump(writer, address), start;
        if (!take_instruction(writer, address, &instruction)) return emit_exit(writer, address), start;
        if (!one_instruction) *copy = writer->code.count + 1;
        writer->is_closed = one_instruction;
        if (!emit_instruction(writer, address, &instruction)) return start;
    }
}

/* Writes a RET that stays within the copy if the return address is one that the copy itself pushes. */
static void emit_returns(struct writer *writer) {
    if (writer->return_addresses.count) EMIT(0x9c); /* pushf */
    EACH(address, writer->return_addresses) {
        EMIT(0x81, 0x7c, 0x24, 8); /* cmp dword [rsp+8], low half; jne next */
        emit(writer, address, 4);
        EMIT(0x75, 21, 0x81, 0x7c, 0x24, 12); /* cmp dword [rsp+12], high half; jne next */
        emit(writer, (const uint8_t *)address + 4, 4);
        EMIT(0x75, 11, 0x9d, 0x48, 0x8d, 0x64, 0x24, 8); /* popf; lea rsp, [rsp+8] */
        emit_jump(writer, *address);
    }
    if (writer->return_addresses.count) EMIT(0x9d);
    EMIT(0xc3);
}

static void fill_link(struct writer *writer, struct link link, uint32_t offset) {
    int32_t distance = offset - (link.at + 4);
    memcpy(writer->code.items + link.at, &distance, 4);
}

struct contents translate(struct translation *translation, const struct window *window, bool one_instruction) {
    struct writer *writer = allocate(sizeof *writer);
    writer->translation = translation, writer->window = window;
    translation->source_start = translation->source_end = translation->entry;
    code_for(writer, translation->entry, one_instruction);

    size_t linked = 0, predicted = 0;
    uint32_t returns = 0;
    while (linked < writer->links.count || !returns) {
        if (linked < writer->links.count) {
            struct link link = writer->links.items[linked++];
            if (link.target != RETURNS) fill_link(writer, link, code_for(writer, link.target, one_instruction));
        } else if (predicted < writer->return_addresses.count) {
            code_for(writer, writer->return_addresses.items[predicted++], one_instruction);
        } else {
            returns = writer->code.count;
            emit_returns(writer);
        }
    }
    EACH(link, writer->links)
        if (link->target == RETURNS) fill_link(writer, *link, returns);

    struct contents code = {writer->code.items, writer->code.count};
    translation->end = here(writer);
    free(writer->links.items);
    free(writer->return_addresses.items);
    free(writer);
    return code;
}
