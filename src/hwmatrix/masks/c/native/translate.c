/* Copies code, from the address at which it was entered, into a form that is safe to run.
 *
 * That address is a true instruction start, and so is whatever control flow leads to from there. Each
 * instruction is copied as it is, or replaced as a patch would replace it. Direct branches stay within the
 * copy as far as they can. A linked translation leaves through the doors of doors.c. A lone one leaves for the
 * original address, where it faults again if that is guarded.
 * Calls push the original return address, so the program never sees an address of the copy.
 */
#include "native.h"

enum { WORD = 8, HALF_WORD = 4, CALL_TO_PUSH = 0x20, REGISTER_FIELD = 0x38, REX_W = 0x48, REX_X_AND_B = 3 };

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
    struct doors *doors; /* NULL for a lone translation. */
    uint32_t size;
    int allowance;         /* How many more instructions may be copied. */
    LIST(uint32_t) places; /* The offset of each label. */
    LIST(struct reference) references;
    LIST(struct link) links;
    LIST(struct origin) origins;
    uint32_t copy_of[WINDOW + MAX_LENGTH]; /* For each address of the window: 1 + the offset of its copy, or 0. */
};

/* Instructions, each up to its last field. Those in the first group end in a distance. */
#define JMP_SHORT 0xeb
#define JMP_LONG 0xe9
#define JCC_LONG(condition) 0x0f, 0x80 | (condition)
#define JMP_TO_NEAR_VALUE 0xff, 0x25
#define PUSH_NEAR_VALUE 0xff, 0x35

#define JMP_TO_LOW_VALUE 0xff, 0x24, 0x25
#define PUSH_LOW_VALUE 0xff, 0x34, 0x25
#define SAVE_RAX 0x65, 0x48, 0x89, 0x04, 0x25, SAVED_RAX, 0, 0, 0     /* mov gs:[SAVED_RAX], rax */
#define SAVE_RCX 0x65, 0x48, 0x89, 0x0c, 0x25, SAVED_RCX, 0, 0, 0     /* mov gs:[SAVED_RCX], rcx */
#define LOAD_RAX 0x8b                                                 /* mov rax, ... after REX.W */
#define POP_RAX 0x58
#define LOAD_RAX_FROM_STACK 0x48, 0x8b, 0x04, 0x24                    /* mov rax, [rsp] */
#define RAISE_STACK 0x48, 0x8d, 0xa4, 0x24                            /* lea rsp, [rsp+...] */
#define PICK_CHAIN 0x0f, 0xb7, 0xc8                                   /* movzx ecx, ax */
#define LOAD_CHAIN 0x8b, 0x0c, 0x8d                                   /* mov ecx, [rcx*4+...] */
#define JMP_TO_RCX 0xff, 0xe1
#define POP_TO_STACK(offset) 0x8f, 0x44, 0x24, (uint8_t)(offset)      /* pop [rsp+offset] */
#define JMP_THROUGH_STACK(offset) 0xff, 0x64, 0x24, (uint8_t)(offset) /* jmp [rsp+offset] */

static inline uint8_t *emit(struct writer *writer, const void *bytes, size_t size) {
    writer->size += size;
    return memcpy(writer->translation->code + writer->size - size, bytes, size);
}

#define EMIT(...) emit(writer, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

static void emit_32(struct writer *writer, uint32_t value) { emit(writer, &value, HALF_WORD); }

static uint64_t here(const struct writer *writer) { return writer->translation->start + writer->size; }

static const uint8_t *code_at(const struct writer *writer, uint64_t address) {
    return writer->window->bytes + (address - writer->window->start);
}

static void mark_origin(struct writer *writer, uint64_t source, enum stage stage) {
    APPEND(writer->origins, (struct origin){source, writer->size, stage});
}

static label new_label(struct writer *writer) {
    APPEND(writer->places, 0);
    return writer->places.count - 1;
}

static void place(struct writer *writer, label label) { writer->places.items[label] = writer->size; }

static label label_for(struct writer *writer, uint64_t address) {
    label label = new_label(writer);
    APPEND(writer->links, (struct link){label, address});
    return label;
}

static void emit_distance(struct writer *writer, enum width width, label target) {
    APPEND(writer->references, (struct reference){writer->size, width, target});
    writer->size += width;
}

static void resolve_labels(struct writer *writer) {
    EACH(reference, writer->references) {
        int32_t distance = writer->places.items[reference->target] - (reference->at + reference->width);
        uint8_t *field = writer->translation->code + reference->at;
        if (reference->width == SHORT)
            *field = distance;
        else
            memcpy(field, &distance, LONG);
    }
}

static void emit_jump(struct writer *writer, uint64_t target) {
    mark_origin(writer, target, AT_SOURCE);
    EMIT(JMP_LONG);
    emit_distance(writer, LONG, label_for(writer, target));
}

static void emit_exit(struct writer *writer, uint64_t target) {
    mark_origin(writer, target, AT_SOURCE);
    if (writer->doors) {
        EMIT(JMP_TO_LOW_VALUE);
        return emit_32(writer, slot_place(writer->doors, door_for(writer->doors, target)));
    }
    label value = new_label(writer);
    EMIT(JMP_TO_NEAR_VALUE);
    emit_distance(writer, LONG, value);
    place(writer, value);
    emit(writer, &target, WORD);
}

/* Pushes a return address. What comes next must have an origin of its own. */
static void emit_push(struct writer *writer, uint64_t pushed) {
    if (writer->doors) {
        EMIT(PUSH_LOW_VALUE);
        return emit_32(writer, address_place(writer->doors, door_for(writer->doors, pushed)));
    }
    label value = new_label(writer), push = new_label(writer);
    EMIT(JMP_SHORT);
    emit_distance(writer, SHORT, push);
    place(writer, value);
    emit(writer, &pushed, WORD);
    place(writer, push);
    EMIT(PUSH_NEAR_VALUE);
    emit_distance(writer, LONG, value);
}

/* Such a branch has only a short form, so it is made to lead to a long jump. */
static void emit_counted_branch(struct writer *writer, const uint8_t *code, size_t size, uint64_t next,
                                uint64_t target) {
    label taken = new_label(writer), not_taken = new_label(writer);
    emit(writer, code, size);
    emit_distance(writer, SHORT, taken);
    mark_origin(writer, next, AT_SOURCE);
    EMIT(JMP_SHORT);
    emit_distance(writer, SHORT, not_taken);
    place(writer, taken);
    emit_jump(writer, target);
    place(writer, not_taken);
}

static uint64_t relative_operand(uint64_t address, const struct instruction *instruction) {
    return address + instruction->length + instruction->displacement;
}

/* Copies an instruction from the given offset on, and keeps a RIP-relative operand pointing where it did. */
static uint8_t *emit_from(struct writer *writer, uint64_t address, const struct instruction *instruction, int from) {
    uint8_t *copy = emit(writer, code_at(writer, address) + from, instruction->length - from);
    int32_t displacement = relative_operand(address, instruction) - here(writer);
    if (instruction->rip_relative) memcpy(copy + instruction->displacement_at - from, &displacement, HALF_WORD);
    return copy;
}

/* Loads RAX with the operand of an indirect branch. Of the prefixes, only those of its address matter. */
static void emit_load_of_target(struct writer *writer, uint64_t address, const struct instruction *instruction) {
    const uint8_t *code = code_at(writer, address);
    uint8_t rex = 0;
    for (int at = 0; at < instruction->opcode_at; at++) {
        if (code[at] == 0x64 || code[at] == 0x65 || code[at] == 0x67) EMIT(code[at]);
        rex = (code[at] & 0xf0) == 0x40 ? code[at] : 0;
    }
    EMIT(REX_W | (rex & REX_X_AND_B), LOAD_RAX);
    *emit_from(writer, address, instruction, instruction->modrm_at) &= ~REGISTER_FIELD;
}

/* Emits a return or an indirect branch that looks for its target's door. */
static void emit_lookup(struct writer *writer, uint64_t address, const struct instruction *instruction) {
    EMIT(SAVE_RAX, SAVE_RCX);
    if (instruction->flow != RETURN) {
        emit_load_of_target(writer, address, instruction);
    } else if (!instruction->immediate) {
        EMIT(POP_RAX);
    } else {
        EMIT(LOAD_RAX_FROM_STACK);
        mark_origin(writer, address, TARGET_LOADED);
        EMIT(RAISE_STACK);
        emit_32(writer, WORD + (uint16_t)instruction->immediate);
    }
    if (instruction->flow == INDIRECT_CALL) {
        mark_origin(writer, address, TARGET_LOADED);
        emit_push(writer, address + instruction->length);
    }
    mark_origin(writer, address, LOOKING_UP);
    EMIT(PICK_CHAIN, LOAD_CHAIN);
    emit_32(writer, table_place(writer->doors));
    EMIT(JMP_TO_RCX);
}

/* The target is put just below the slot of the return address. */
static void emit_lone_indirect_call(struct writer *writer, uint64_t address, const struct instruction *instruction) {
    emit_from(writer, address, instruction, 0)[instruction->modrm_at] |= CALL_TO_PUSH;
    mark_origin(writer, address, UNSETTLED);
    EMIT(POP_TO_STACK(-2 * WORD));
    emit_push(writer, address + instruction->length);
    EMIT(JMP_THROUGH_STACK(-WORD));
}

/* Emits the equivalent of one instruction. Returns whether the next one follows it. */
static bool emit_instruction(struct writer *writer, uint64_t address, const struct instruction *instruction) {
    const uint8_t *code = code_at(writer, address);
    uint64_t next = address + instruction->length, target = next + instruction->immediate;
    enum flow flow = instruction->flow;
    mark_origin(writer, address, AT_SOURCE);
    if (instruction->action != RUN && instruction->action != WEAKEN) {
        EMIT(instruction->action == ANSWER ? BREAKPOINT : INVALID_OPCODE);
        return instruction->action == ANSWER;
    }
    if (flow == JUMP) {
        emit_jump(writer, target);
    } else if (flow == BRANCH) {
        EMIT(JCC_LONG(code[instruction->opcode_at] & 15));
        emit_distance(writer, LONG, label_for(writer, target));
    } else if (flow == COUNTED_BRANCH) {
        emit_counted_branch(writer, code, instruction->opcode_at + 1, next, target);
    } else if (flow == CALL) {
        emit_push(writer, next);
        (writer->doors ? emit_exit : emit_jump)(writer, target);
    } else if (writer->doors && (flow == INDIRECT_JUMP || flow == INDIRECT_CALL || flow == RETURN)) {
        emit_lookup(writer, address, instruction);
    } else if (flow == INDIRECT_CALL) {
        emit_lone_indirect_call(writer, address, instruction);
    } else {
        uint8_t *copy = emit_from(writer, address, instruction, 0);
        if (instruction->action == WEAKEN) copy[instruction->repeat_at] = IDLE_PREFIX;
    }
    if (flow != KERNEL) return flow == NEXT || flow == BRANCH || flow == COUNTED_BRANCH;
    if (!writer->doors) emit_exit(writer, next); /* The kernel may change the code that follows. */
    return writer->doors;
}

static bool in_window(const struct writer *writer, uint64_t address) {
    return writer->window->start <= address && address < writer->window->end;
}

static uint32_t *copy_of(struct writer *writer, uint64_t address) {
    return in_window(writer, address) ? writer->copy_of + (address - writer->window->start) : NULL;
}

/* Tells WRGSBASE, MOV GS, POP GS and LGS, after which a thread has lost its scratch words. */
bool changes_gs(const uint8_t *code, const struct instruction *instruction) {
    const uint8_t *opcode = code + instruction->opcode_at;
    if (!instruction->opcode_at || opcode[-1] != 0x0f) return *opcode == 0x8e && (opcode[1] & REGISTER_FIELD) == 0x28;
    return *opcode == 0xa9 || *opcode == 0xb5 || (*opcode == 0xae && (opcode[1] & 0xf8) == 0xd8);
}

/* Decodes the instruction at an address. Returns false if it is not to be a part of this copy. */
static bool take_instruction(struct writer *writer, uint64_t address, struct instruction *instruction) {
    struct translation *translation = writer->translation;
    if (!writer->allowance || !in_window(writer, address)) return false;
    *instruction = decode(code_at(writer, address));
    if (writer->window->is_vdso && instruction->action == TRAP) instruction->action = RUN;
    uint64_t next = address + instruction->length;
    int64_t distance = relative_operand(address, instruction) - here(writer);
    bool is_out_of_reach = instruction->rip_relative && llabs(distance) > INT32_MAX - MAX_EXPANSION;
    if (next > writer->window->readable_end || (is_out_of_reach && instruction->action != TRAP)) return false;
    if (writer->doors && changes_gs(code_at(writer, address), instruction)) return false;
    if (address < translation->source_start) translation->source_start = address;
    if (next > translation->source_end) translation->source_end = next;
    writer->allowance--;
    return true;
}

static bool has_open_door(const struct writer *writer, uint64_t address) {
    const struct door *door = writer->doors ? find_door(writer->doors, address) : NULL;
    return door && door->is_open;
}

/* Makes the code that comes next the way in for a return address. Returns false if it has or can have no other. */
static bool add_entrance(struct writer *writer, uint64_t address) {
    struct door *door = door_for(writer->doors, address);
    struct instruction unused;
    list_door(writer->doors, door);
    if (door->is_open || !take_instruction(writer, address, &unused)) return false;
    writer->allowance++;
    door->linked = writer->translation;
    door->copy = here(writer);
    APPEND(writer->translation->entrances, door);
    return true;
}

/* Returns the offset of the code that stands for an address, and writes that code if there is none yet. */
static uint32_t code_for(struct writer *writer, uint64_t address) {
    uint32_t start = writer->size, *copy = copy_of(writer, address);
    if (copy && *copy) return *copy - 1;
    for (bool exists_elsewhere = has_open_door(writer, address); !copy || !*copy; copy = copy_of(writer, address)) {
        struct instruction instruction;
        if (exists_elsewhere || !take_instruction(writer, address, &instruction)) {
            emit_exit(writer, address);
            return start;
        }
        if (writer->allowance) *copy = writer->size + 1; /* A last instruction that jumps to itself has to leave. */
        bool goes_on = emit_instruction(writer, address, &instruction);
        bool is_call = instruction.action == RUN && (instruction.flow == CALL || instruction.flow == INDIRECT_CALL);
        address += instruction.length;
        if (!goes_on && !(is_call && writer->doors && add_entrance(writer, address))) return start;
    }
    emit_jump(writer, address);
    return start;
}

void translate(struct translation *translation, const struct window *window, struct doors *doors, int allowance) {
    static struct writer kept; /* Its lists keep their memory from one translation to the next. */
    struct writer *writer = &kept;
    writer->translation = translation;
    writer->window = window;
    writer->doors = doors;
    writer->allowance = allowance;
    writer->size = writer->places.count = writer->references.count = writer->links.count = writer->origins.count = 0;
    translation->source_start = translation->source_end = translation->entry;

    code_for(writer, translation->entry);
    for (size_t i = 0; i < writer->links.count; i++) {
        struct link link = writer->links.items[i];
        uint32_t offset = code_for(writer, link.address);
        writer->places.items[link.label] = offset;
    }
    resolve_labels(writer);

    translation->end = here(writer);
    EACH(origin, writer->origins) origin->first_byte = translation->code[origin->at];
    size_t size = writer->origins.count * sizeof(struct origin);
    translation->origins.items = memcpy(allocate(size), writer->origins.items, size);
    translation->origins.count = translation->origins.capacity = writer->origins.count;
    size = (translation->source_end - translation->source_start) * sizeof *writer->copy_of;
    memset(copy_of(writer, translation->source_start), 0, size);
}
