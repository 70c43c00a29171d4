/* Copies code, from the address at which it was entered, into a form that is safe to run.
 *
 * That address is a true instruction start, and so is whatever control flow leads to from there. Each
 * instruction is copied as it is, or replaced as a patch would replace it. Direct branches stay within the
 * copy as far as they can. A linked translation leaves through the doors of doors.c. A lone one leaves for the
 * original address, where it faults again if that is guarded.
 * Where the original can change unseen, as through a second mapping, each block of the copy first compares it.
 * Calls push the original return address, so the program never sees an address of the copy.
 */
#include "native.h"

enum { WORD = 8, HALF_WORD = 4, CALL_TO_PUSH = 0x20, REGISTER_FIELD = 0x38, REX_W = 0x48, REX_X_AND_B = 3 };
enum { RAX, RCX, RBP = 5, RSI, RDI, MAX_BLOCK = 64 };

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
#define SAVE(reg, word) 0x65, 0x48, 0x89, (reg) << 3 | 4, 0x25, word, 0, 0, 0    /* mov gs:[word], reg */
#define RESTORE(reg, word) 0x65, 0x48, 0x8b, (reg) << 3 | 4, 0x25, word, 0, 0, 0 /* mov reg, gs:[word] */
#define SET(reg) 0x48, 0xb8 | (reg)                                   /* mov reg, ... */
#define LOAD_RAX_FROM 0x48, 0xa1                                      /* mov rax, [...] */
#define LOAD_EAX_FROM 0xa1
#define LOAD_BYTE_FROM 0xb8, 0, 0, 0, 0, 0xa0                         /* mov eax, 0; mov al, [...] */
#define ADD_RAX_TO_RCX 0x48, 0x8d, 0x0c, 0x01                         /* lea rcx, [rcx+rax] */
#define HALT_UNLESS_RCX_IS_0 0xe3, 1, HALT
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

static void emit_64(struct writer *writer, uint64_t value) { emit(writer, &value, WORD); }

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
    emit_64(writer, target);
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
    emit_64(writer, pushed);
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

static bool is_out_of_reach(const struct writer *writer, uint64_t address, const struct instruction *instruction) {
    int64_t distance = relative_operand(address, instruction) - here(writer);
    return instruction->rip_relative && llabs(distance) > INT32_MAX - MAX_EXPANSION;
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
    if (is_out_of_reach(writer, address, instruction)) {
        EMIT(LOAD_RAX_FROM);
        return emit_64(writer, relative_operand(address, instruction));
    }
    EMIT(REX_W | (rex & REX_X_AND_B), LOAD_RAX);
    *emit_from(writer, address, instruction, instruction->modrm_at) &= ~REGISTER_FIELD;
}

/* Emits a return or an indirect branch that looks for its target's door. */
static void emit_lookup(struct writer *writer, uint64_t address, const struct instruction *instruction) {
    EMIT(SAVE(RAX, SAVED_RAX), SAVE(RCX, SAVED_RCX));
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

/* Copies an instruction whose RIP-relative operand is out of reach, and has it take the address from a register.
 * No instruction with such an operand uses RBP, RSI or RDI without naming it, and none names more than two. */
static uint8_t *emit_with_distant_operand(struct writer *writer, uint64_t address,
                                          const struct instruction *instruction) {
    enum { WITH_BASE = 0x80, REX_B = 1, NOT_B = 0x20, VEX_2 = 0xc5 };
    const uint8_t *code = code_at(writer, address);
    int escape = 0;
    while (is_prefix(code[escape])) escape++;
    bool is_vector = escape != instruction->opcode_at && code[escape] != 0x0f;
    int named = code[instruction->modrm_at] >> 3 & 7, base = RBP;
    int also_named = is_vector ? ~code[escape + (code[escape] == VEX_2 ? 1 : 2)] >> 3 & 7 : named;
    while (base == named || base == also_named) base++;

    EMIT(SAVE(base, SAVED_OTHER), SET(base));
    emit_64(writer, relative_operand(address, instruction));
    mark_origin(writer, address, WITHOUT_RBP + base - RBP);
    uint8_t *copy = emit(writer, code, instruction->length);
    copy[instruction->modrm_at] = WITH_BASE | named << 3 | base;
    memset(copy + instruction->displacement_at, 0, HALF_WORD);
    if (is_vector && code[escape] != VEX_2) copy[escape + 1] |= NOT_B;
    if (!is_vector && escape && (code[escape - 1] & 0xf0) == 0x40) copy[escape - 1] &= ~REX_B;
    mark_origin(writer, address + instruction->length, WITHOUT_RBP + base - RBP);
    EMIT(RESTORE(base, SAVED_OTHER));
    return copy;
}

/* Emits the equivalent of one instruction. Returns whether the next one follows it. */
static bool emit_instruction(struct writer *writer, uint64_t address, const struct instruction *instruction) {
    const uint8_t *code = code_at(writer, address);
    uint64_t next = address + instruction->length, target = next + instruction->immediate;
    enum flow flow = instruction->flow;
    if (writer->window->is_marked[address - writer->window->start]) {
        APPEND(writer->origins, (struct origin){address, writer->size, AT_SOURCE, .is_mark = true});
        EMIT(BREAKPOINT);
    }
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
        uint8_t *copy = is_out_of_reach(writer, address, instruction)
                            ? emit_with_distant_operand(writer, address, instruction)
                            : emit_from(writer, address, instruction, 0);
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

/* Returns where the bytes end that an instruction was judged by. For an invalid one, that is not known. */
static uint64_t end_of(const struct writer *writer, uint64_t address, const struct instruction *instruction) {
    uint64_t end = address + (instruction->action == INVALID ? MAX_LENGTH : instruction->length);
    return end < writer->window->readable_end ? end : writer->window->readable_end;
}

static void extend_source(struct translation *translation, uint64_t start, uint64_t end) {
    if (start < translation->source_start) translation->source_start = start;
    if (end > translation->source_end) translation->source_end = end;
}

/* Emits code that halts unless the original is still the same, from an address up to its next branch.
 * Returns where that block ends. */
static uint64_t emit_check(struct writer *writer, uint64_t start) {
    uint64_t end = start;
    for (bool goes_on = true; goes_on && end - start < MAX_BLOCK && in_window(writer, end);) {
        struct instruction instruction = decode(code_at(writer, end));
        goes_on = instruction.flow == NEXT;
        end = end_of(writer, end, &instruction);
    }
    extend_source(writer->translation, start, end);
    mark_origin(writer, start, AT_SOURCE);
    EMIT(SAVE(RAX, SAVED_RAX), SAVE(RCX, SAVED_RCX));
    mark_origin(writer, start, CHECKING);
    unsigned width = end - start >= WORD ? WORD : end - start >= HALF_WORD ? HALF_WORD : 1;
    for (uint64_t next = start; next < end; next += width) {
        uint64_t at = next + width > end ? end - width : next, expected = 0;
        memcpy(&expected, code_at(writer, at), width);
        width == WORD ? EMIT(LOAD_RAX_FROM) : width == HALF_WORD ? EMIT(LOAD_EAX_FROM) : EMIT(LOAD_BYTE_FROM);
        emit_64(writer, at);
        EMIT(SET(RCX));
        emit_64(writer, -expected);
        EMIT(ADD_RAX_TO_RCX, HALT_UNLESS_RCX_IS_0);
    }
    EMIT(RESTORE(RCX, SAVED_RCX), RESTORE(RAX, SAVED_RAX));
    return end;
}

/* Decodes the instruction at an address. Returns false if it is not to be a part of this copy. */
static bool take_instruction(struct writer *writer, uint64_t address, struct instruction *instruction) {
    if (!writer->allowance || !in_window(writer, address)) return false;
    *instruction = decode(code_at(writer, address));
    if (writer->window->is_vdso && instruction->action == TRAP) instruction->action = RUN;
    if (address + instruction->length > writer->window->readable_end) return false;
    if (writer->doors && changes_gs(code_at(writer, address), instruction)) return false;
    if (!writer->doors && instruction->action != TRAP && is_out_of_reach(writer, address, instruction)) return false;
    extend_source(writer->translation, address, end_of(writer, address, instruction));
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
    uint64_t checked_end = address;
    if (copy && *copy) return *copy - 1;
    for (bool exists_elsewhere = has_open_door(writer, address); !copy || !*copy; copy = copy_of(writer, address)) {
        struct instruction instruction;
        if (exists_elsewhere || !take_instruction(writer, address, &instruction)) {
            emit_exit(writer, address);
            return start;
        }
        /* No jump may bypass a check, and a last instruction that jumps to itself has to leave. */
        if (address >= checked_end && writer->allowance) *copy = writer->size + 1;
        if (address >= checked_end && writer->translation->checks_itself) checked_end = emit_check(writer, address);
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
    translation->checks_itself = doors && window->can_change_unseen;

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
