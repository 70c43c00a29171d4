/* Copies guarded code, from the address at which it was entered, into a form that is safe to run.
 *
 * That address is a true instruction start, and so is whatever control flow leads to from there. Each
 * instruction is copied as it is, or replaced as a patch would replace it. Direct branches stay within the
 * copy as far as they can. All else leaves for the original address, where it faults again if that is guarded.
 * Calls push the original return address, so the program never sees an address of the copy.
 */
#include "native.h"

enum { MAX_PREDICTED_RETURNS = 64, WORD = 8, HALF_WORD = 4, CALL_TO_PUSH = 0x20 };

/* A place in the copy. Code may refer to it before it has been placed. */
typedef uint32_t label;

/* The last field of an instruction, which is to hold the distance from that instruction's end to a label. */
enum width { SHORT = 1, LONG = 4 };
struct reference {
    uint32_t at;
    enum width width;
    label target;
};

/* A label that is to be placed at the code for an address of the original. */
struct link {
    label label;
    uint64_t address;
};

struct writer {
    struct translation *translation;
    const struct window *window;
    LIST(uint8_t) code;
    LIST(uint32_t) places; /* The offset of each label. */
    LIST(struct reference) references;
    LIST(struct link) links;
    LIST(uint64_t) return_addresses;
    label returns;            /* The shared code for RET. */
    uint32_t copy_of[WINDOW]; /* For each address of the window: 1 + the offset of its copy, or 0. */
    bool is_closed;           /* No further instruction is to be copied. */
};

/* Instructions, each up to its last field. Those in the first group end in a distance. */
#define JMP_SHORT 0xeb
#define JNE_SHORT 0x75
#define JMP_LONG 0xe9
#define JCC_LONG(condition) 0x0f, 0x80 | (condition)
#define JMP_TO_VALUE_AT 0xff, 0x25
#define PUSH_VALUE_AT 0xff, 0x35

#define PUSHF 0x9c
#define POPF 0x9d
#define RET 0xc3
#define POP_TO_STACK(offset) 0x8f, 0x44, 0x24, (uint8_t)(offset)       /* pop [rsp+offset] */
#define JMP_THROUGH_STACK(offset) 0xff, 0x64, 0x24, (uint8_t)(offset)  /* jmp [rsp+offset] */
#define CMP_STACK_WITH(offset) 0x81, 0x7c, 0x24, (uint8_t)(offset)     /* cmp dword [rsp+offset], ... */
#define MOVE_STACK(offset) 0x48, 0x8d, 0x64, 0x24, (uint8_t)(offset)   /* lea rsp, [rsp+offset] */

static void emit(struct writer *writer, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) APPEND(writer->code, ((const uint8_t *)bytes)[i]);
}

#define EMIT(...) emit(writer, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

static uint64_t here(const struct writer *writer) { return writer->translation->start + writer->code.count; }

static void mark_origin(struct writer *writer, uint64_t source) {
    APPEND(writer->translation->origins, (struct origin){here(writer), source});
}

static label new_label(struct writer *writer) {
    APPEND(writer->places, 0);
    return writer->places.count - 1;
}

static void place(struct writer *writer, label label) { writer->places.items[label] = writer->code.count; }

static label label_for(struct writer *writer, uint64_t address) {
    label label = new_label(writer);
    APPEND(writer->links, (struct link){label, address});
    return label;
}

static void emit_distance(struct writer *writer, enum width width, label target) {
    APPEND(writer->references, (struct reference){writer->code.count, width, target});
    emit(writer, &(int32_t){0}, width);
}

static void resolve_labels(struct writer *writer) {
    EACH(reference, writer->references) {
        int32_t distance = writer->places.items[reference->target] - (reference->at + reference->width);
        memcpy(writer->code.items + reference->at, &distance, reference->width);
    }
}

static void emit_jump(struct writer *writer, uint64_t target) {
    mark_origin(writer, target);
    EMIT(JMP_LONG);
    emit_distance(writer, LONG, label_for(writer, target));
}

static void emit_exit(struct writer *writer, uint64_t target) {
    label value = new_label(writer);
    mark_origin(writer, target);
    EMIT(JMP_TO_VALUE_AT);
    emit_distance(writer, LONG, value);
    place(writer, value);
    emit(writer, &target, WORD);
}

static void emit_push(struct writer *writer, uint64_t pushed) {
    label value = new_label(writer), done = new_label(writer);
    EMIT(PUSH_VALUE_AT);
    emit_distance(writer, LONG, value);
    EMIT(JMP_SHORT);
    emit_distance(writer, SHORT, done);
    place(writer, value);
    emit(writer, &pushed, WORD);
    place(writer, done);
}

/* Such a branch has only a short form, so it is made to lead to a long jump. */
static void emit_counted_branch(struct writer *writer, const uint8_t *code, size_t size, uint64_t target) {
    label taken = new_label(writer), not_taken = new_label(writer);
    emit(writer, code, size);
    emit_distance(writer, SHORT, taken);
    EMIT(JMP_SHORT);
    emit_distance(writer, SHORT, not_taken);
    place(writer, taken);
    emit_jump(writer, target);
    place(writer, not_taken);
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
    if (instruction->action != RUN && instruction->action != WEAKEN) {
        EMIT(instruction->action == ANSWER ? BREAKPOINT : INVALID_OPCODE);
        return instruction->action == ANSWER;
    }
    switch (instruction->flow) {
    case JUMP:
    case RETURN:
        EMIT(JMP_LONG);
        emit_distance(writer, LONG, instruction->flow == JUMP ? label_for(writer, target) : writer->returns);
        return false;
    case BRANCH:
        EMIT(JCC_LONG(code[instruction->opcode_at] & 15));
        emit_distance(writer, LONG, label_for(writer, target));
        return true;
    case COUNTED_BRANCH:
        emit_counted_branch(writer, code, instruction->opcode_at + 1, target);
        return true;
    case CALL:
        emit_push(writer, next);
        emit_jump(writer, target);
        if (in_window(writer, target) && writer->return_addresses.count < MAX_PREDICTED_RETURNS)
            APPEND(writer->return_addresses, next);
        return false;
    case INDIRECT_CALL: /* The target is put just below the slot of the return address. */
        emit_copy(writer, address, instruction)[instruction->modrm_at] |= CALL_TO_PUSH;
        EMIT(POP_TO_STACK(-2 * WORD));
        emit_push(writer, next);
        EMIT(JMP_THROUGH_STACK(-WORD));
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
    while (!copy || !*copy) {
        struct instruction instruction;
        if (!take_instruction(writer, address, &instruction)) {
            emit_exit(writer, address);
            return start;
        }
        if (!one_instruction) *copy = writer->code.count + 1;
        writer->is_closed = one_instruction;
        if (!emit_instruction(writer, address, &instruction)) return start;
        address += instruction.length;
        copy = copy_of(writer, address);
    }
    emit_jump(writer, address);
    return start;
}

/* Writes a RET that stays within the copy if the return address is one that the copy itself pushes. */
static void emit_returns(struct writer *writer) {
    place(writer, writer->returns);
    if (writer->return_addresses.count) EMIT(PUSHF);
    EACH(address, writer->return_addresses) {
        label other = new_label(writer);
        for (int half = 0; half < WORD; half += HALF_WORD) {
            EMIT(CMP_STACK_WITH(WORD + half)); /* The return address lies above the flags. */
            emit(writer, (const uint8_t *)address + half, HALF_WORD);
            EMIT(JNE_SHORT);
            emit_distance(writer, SHORT, other);
        }
        EMIT(POPF, MOVE_STACK(WORD));
        emit_jump(writer, *address);
        place(writer, other);
    }
    if (writer->return_addresses.count) EMIT(POPF);
    EMIT(RET);
}

struct contents translate(struct translation *translation, const struct window *window, bool one_instruction) {
    struct writer *writer = allocate(sizeof *writer);
    writer->translation = translation;
    writer->window = window;
    writer->returns = new_label(writer);
    translation->source_start = translation->source_end = translation->entry;
    code_for(writer, translation->entry, one_instruction);

    size_t linked = 0, predicted = 0;
    for (bool has_returns = false; linked < writer->links.count || !has_returns;) {
        if (linked < writer->links.count) {
            struct link link = writer->links.items[linked++];
            uint32_t offset = code_for(writer, link.address, one_instruction);
            writer->places.items[link.label] = offset;
        } else if (predicted < writer->return_addresses.count) {
            code_for(writer, writer->return_addresses.items[predicted++], one_instruction);
        } else {
            emit_returns(writer);
            has_returns = true;
        }
    }
    resolve_labels(writer);

    struct contents code = {writer->code.items, writer->code.count};
    translation->end = here(writer);
    free(writer->places.items);
    free(writer->references.items);
    free(writer->links.items);
    free(writer->return_addresses.items);
    free(writer);
    return code;
}
