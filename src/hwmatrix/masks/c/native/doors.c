/* Lets translations reach each other without the supervisor.
 *
 * Each address that a translation may leave for has a door: a little code, and a slot that says where to go.
 * An open door leads to the translation of its address. A closed one leads to the address itself, or to a HLT
 * if the supervisor is to translate even code that could run in place.
 *
 * A direct branch jumps through the slot. A return or an indirect branch puts RAX and RCX away in its thread's
 * scratch words, which GS points to, and takes its target in RAX to a chain of doors that a table picks. Each
 * door there compares the target with its own address, and the chain ends in a HLT. No step changes the flags
 * or the stack. All of this lies below 2 GiB, where a 32-bit address reaches it from any translation.
 */
#include "native.h"

enum { CHAINS = 1 << 16, MAX_THREADS = 1 << 14, SCRATCH_SIZE = 64 };

struct __attribute__((packed)) door_code {
    uint8_t load_rcx[2];
    uint64_t negated_address;
    uint8_t add_rax_to_rcx[4], skip_if_rcx_is_0[2], jump_to_next;
    int32_t distance_to_next;
    uint8_t restore_rcx[9], restore_rax[9];
    uint8_t jump_through_slot[2];
    int32_t distance_to_slot;
    uint8_t halt[3];
    uint64_t slot, address;
};

#define END_OF(field) (offsetof(struct door_code, field) + sizeof DOOR_CODE.field)

static const struct door_code DOOR_CODE = {
    .load_rcx = {0x48, 0xb9},
    .add_rax_to_rcx = {0x48, 0x8d, 0x0c, 0x01},
    .skip_if_rcx_is_0 = {0xe3, END_OF(distance_to_next) - END_OF(skip_if_rcx_is_0)},
    .jump_to_next = 0xe9,
    .restore_rcx = {0x65, 0x48, 0x8b, 0x0c, 0x25, SAVED_RCX},
    .restore_rax = {0x65, 0x48, 0x8b, 0x04, 0x25, SAVED_RAX},
    .jump_through_slot = {0xff, 0x25},
    .distance_to_slot = offsetof(struct door_code, slot) - END_OF(distance_to_slot),
    .halt = {HALT, HALT, HALT},
};

/* The memory that the process sees. The scratch words have pages of their own, since a store near code is slow. */
struct low_memory {
    uint32_t table[CHAINS];
    uint64_t scratch[MAX_THREADS][SCRATCH_SIZE / 8];
    struct door_code code[]; /* The first is no door, but the end of each chain. */
};
enum { MAX_DOORS = (DOORS_SIZE - sizeof(struct low_memory)) / sizeof(struct door_code) };

struct doors {
    uint64_t start;
    struct low_memory *view;
    bool keeps_threads; /* Closed doors halt. */
    bool is_scratch_taken[MAX_THREADS];
    uint32_t count, by_address[CHAINS];
    struct door all[MAX_DOORS];
};

static uint32_t in_process(const struct doors *doors, const void *in_view) {
    return doors->start + ((const uint8_t *)in_view - (const uint8_t *)doors->view);
}

static struct door_code *code_of(const struct doors *doors, const struct door *door) {
    return doors->view->code + (door - doors->all);
}

/* Other threads may be passing through, so the slot changes in one store. */
static void lead_to(struct door_code *code, uint64_t target) {
    uint64_t *slot = (void *)((uint8_t *)code + offsetof(struct door_code, slot));
    __atomic_store_n(slot, target, __ATOMIC_RELEASE);
}

struct doors *new_doors(struct shared memory) {
    /* Most of this is never touched. */
    struct doors *doors = mmap(NULL, sizeof *doors, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (doors == MAP_FAILED) abort();
    doors->start = memory.start;
    doors->view = (void *)memory.view;
    doors->count = 1;
    memset(doors->view->code, HALT, sizeof *doors->view->code);
    for (int chain = 0; chain < CHAINS; chain++) doors->view->table[chain] = in_process(doors, doors->view->code);
    return doors;
}

void free_doors(struct doors *doors) {
    munmap(doors->view, DOORS_SIZE);
    munmap(doors, sizeof *doors);
}

bool has_room_for_doors(const struct doors *doors, size_t count) { return doors->count + count <= MAX_DOORS; }

static uint32_t chain_of(uint64_t address) { return address * 0x9e3779b97f4a7c15 >> 48; }

struct door *find_door(struct doors *doors, uint64_t address) {
    uint32_t number = doors->by_address[chain_of(address)];
    while (number && doors->all[number].address != address) number = doors->all[number].next;
    return number ? doors->all + number : NULL;
}

struct door *door_for(struct doors *doors, uint64_t address) {
    struct door *door = find_door(doors, address);
    if (door) return door;
    door = doors->all + doors->count;
    *door = (struct door){address, .next = doors->by_address[chain_of(address)]};
    doors->by_address[chain_of(address)] = doors->count++;
    struct door_code *code = code_of(doors, door);
    *code = DOOR_CODE;
    code->negated_address = -address;
    code->address = address;
    close_door(doors, door);
    return door;
}

/* Puts a door at the head of its chain, where indirect branches find it. */
void list_door(struct doors *doors, struct door *door) {
    if (door->is_listed) return;
    door->is_listed = true;
    struct door_code *code = code_of(doors, door);
    uint32_t *head = doors->view->table + door->address % CHAINS;
    code->distance_to_next = *head - (in_process(doors, code) + END_OF(distance_to_next));
    __atomic_store_n(head, in_process(doors, code), __ATOMIC_RELEASE);
}

void open_door(struct doors *doors, struct door *door) {
    door->is_open = true;
    lead_to(code_of(doors, door), door->copy);
}

void close_door(struct doors *doors, struct door *door) {
    struct door_code *code = code_of(doors, door);
    door->is_open = false;
    lead_to(code, doors->keeps_threads ? in_process(doors, code->halt) : door->address);
}

/* Makes a closed door lead to its own address, whose code is not to be translated. */
void let_out(struct doors *doors, struct door *door) { lead_to(code_of(doors, door), door->address); }

bool keeps_threads(const struct doors *doors) { return doors->keeps_threads; }

void set_keeping(struct doors *doors, bool keeps_threads) {
    doors->keeps_threads = keeps_threads;
    for (struct door *door = doors->all + 1; door < doors->all + doors->count; door++)
        if (!door->is_open) close_door(doors, door);
}

uint32_t table_place(const struct doors *doors) { return in_process(doors, doors->view->table); }

uint32_t slot_place(const struct doors *doors, const struct door *door) {
    return in_process(doors, code_of(doors, door)) + offsetof(struct door_code, slot);
}

uint32_t address_place(const struct doors *doors, const struct door *door) {
    return in_process(doors, code_of(doors, door)) + offsetof(struct door_code, address);
}

/* Says what a thread stands for that is at this place in the process. Returns false if no door is there. */
bool origin_in_doors(const struct doors *doors, uint64_t place, struct origin *origin) {
    uint64_t offset = place - in_process(doors, doors->view->code), number = offset / sizeof DOOR_CODE;
    if (number >= doors->count) return false;
    bool has_arrived = offset % sizeof DOOR_CODE >= END_OF(restore_rax);
    *origin = (struct origin){doors->all[number].address, .stage = has_arrived ? AT_SOURCE : LOOKING_UP};
    return true;
}

/* Returns the address of scratch words that no other thread has, or 0. */
uint64_t take_scratch(struct doors *doors) {
    bool *is_taken = memchr(doors->is_scratch_taken, false, MAX_THREADS);
    if (!is_taken) return 0;
    *is_taken = true;
    return in_process(doors, doors->view->scratch[is_taken - doors->is_scratch_taken]);
}

static size_t scratch_number(const struct doors *doors, uint64_t scratch) {
    return (scratch - in_process(doors, doors->view->scratch)) / SCRATCH_SIZE;
}

void give_back_scratch(struct doors *doors, uint64_t scratch) {
    doors->is_scratch_taken[scratch_number(doors, scratch)] = false;
}

void restore_from_scratch(const struct doors *doors, uint64_t scratch, enum stage stage,
                          struct user_regs_struct *regs) {
    const uint64_t *words = doors->view->scratch[scratch_number(doors, scratch)];
    if (stage >= WITHOUT_RBP) {
        *(stage == WITHOUT_RBP ? &regs->rbp : stage == WITHOUT_RSI ? &regs->rsi : &regs->rdi) = words[SAVED_OTHER / 8];
    } else {
        regs->rax = words[SAVED_RAX / 8];
        regs->rcx = words[SAVED_RCX / 8];
    }
}
