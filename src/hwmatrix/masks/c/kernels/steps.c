/* Decodes one instruction of either architecture. isa/x86_64 and isa/aarch64 each make a table of features. */
#include "kernels.h"

enum { LEA = 0x8d, XOP_PREFIX = 0x8f, ARM_LENGTH = 4, LOOK_AHEAD = 8 };
static const uint32_t ARM_NOP = 0xd503201f;

static struct contents arm_table;

bool load_feature_table(const char *path, bool is_for_arm) {
    if (!is_for_arm) return load_instruction_table(path);
    arm_table = map_path(path);
    return !access(path, R_OK);
}

static uint32_t within(const struct image *image, uint64_t address) { return address < image->size ? address : 0; }

static struct step x86_step(const struct image *image, uint32_t address) {
    const uint8_t *code = image->bytes + address;
    struct instruction found = decode(code);
    struct step step = {address, .length = found.length, found.action, found.flow, found.is_padding};
    uint64_t next = address + found.length;
    if (step.sort == UNKNOWN && *code == XOP_PREFIX) step.sort = FIRST_FEATURE;
    if (!code[0] && !code[1]) step.sort = ODD;
    step.is_padding |= *code == BREAKPOINT;
    if (is_direct(found.flow)) {
        step.target = within(image, next + found.immediate);
        return step;
    }
    if (image->has_fixed_address) step.taken = within(image, found.immediate);
    if (found.rip_relative || (image->has_fixed_address && !step.is_padding && found.displacement > 0)) {
        uint32_t place = within(image, found.displacement + (found.rip_relative ? next : 0));
        *(found.opcode_at + 1 == found.modrm_at && code[found.opcode_at] == LEA ? &step.taken : &step.accessed) = place;
    }
    return step;
}

static enum sort arm_sort(uint32_t word) {
    const uint64_t *entries = (const void *)arm_table.bytes;
    size_t low = 0, high = arm_table.size / sizeof *entries;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (entries[middle] >> 8 == word) return entries[middle] & 0xff;
        if (entries[middle] >> 8 < word)
            low = middle + 1;
        else
            high = middle;
    }
    return BASELINE;
}

static int64_t signed_field(uint32_t word, int lowest_bit, int width) {
    return (int32_t)(word << (32 - lowest_bit - width)) >> (32 - width);
}

/* The distance that ADR adds in bytes, and ADRP in pages. */
static int64_t distance_of(uint32_t word) { return signed_field(word, 5, 19) * 4 + (word >> 29 & 3); }

/* Finds the address that an ADRP makes together with an ADD soon after it. */
static uint64_t address_in_page(const struct image *image, uint32_t address, uint32_t word) {
    for (int i = 1; i <= LOOK_AHEAD; i++) {
        uint32_t later = number_at(image, address + i * ARM_LENGTH, ARM_LENGTH);
        if ((later & 0xffc003e0) == (0x91000000 | (word & 31) << 5))
            return page_of(address) + distance_of(word) * PAGE + (later >> 10 & 0xfff);
    }
    return 0;
}

static struct step arm_step(const struct image *image, uint32_t address) {
    static const struct {
        uint32_t mask, value;
        uint8_t flow, lowest_bit, width; /* The last two place the distance to its target. */
    } TURNS[] = {
        {0xfc000000, 0x14000000, JUMP, 0, 26},   {0xfc000000, 0x94000000, CALL, 0, 26},
        {0xff000000, 0x54000000, BRANCH, 5, 19}, /* B.cond */
        {0x7e000000, 0x34000000, BRANCH, 5, 19}, /* CBZ and CBNZ */
        {0x7e000000, 0x36000000, BRANCH, 5, 14}, /* TBZ and TBNZ */
        {0xfeff0000, 0xd61f0000, INDIRECT_JUMP}, {0xfeff0000, 0xd63f0000, INDIRECT_CALL},
        {0xffff0000, 0xd65f0000, RETURN},        {0xffe0001f, 0xd4000001, KERNEL},
        {0xffe0001f, 0xd4200000, STOP},          {0xffff0000, 0x00000000, STOP}, /* BRK and UDF */
    };
    uint32_t word = number_at(image, address, ARM_LENGTH);
    struct step step = {address, .length = ARM_LENGTH, arm_sort(word), NEXT, !word || word == ARM_NOP};
    if (step.sort == UNKNOWN) step.sort = ODD;
    for (size_t i = 0; i < sizeof TURNS / sizeof *TURNS; i++) {
        if ((word & TURNS[i].mask) != TURNS[i].value) continue;
        step.flow = TURNS[i].flow;
        if (TURNS[i].width)
            step.target = within(image, address + ARM_LENGTH * signed_field(word, TURNS[i].lowest_bit, TURNS[i].width));
    }
    if ((word & 0x3b000000) == 0x18000000) step.accessed = within(image, address + 4 * signed_field(word, 5, 19));
    if ((word & 0x9f000000) == 0x10000000) step.taken = within(image, address + distance_of(word));
    if ((word & 0x9f000000) == 0x90000000) step.taken = within(image, address_in_page(image, address, word));
    return step;
}

struct step step_at(const struct image *image, uint32_t address) {
    struct step step = (image->is_for_arm ? arm_step : x86_step)(image, address);
    if (is_direct(step.flow) && !step.target) step.sort = ODD;
    return step;
}

/* Code may call over some data to learn its address, which it then takes off the stack. */
bool only_wants_return_address(const struct image *image, uint32_t function) {
    enum { REX_B = 0x41, POP = 0x58, LOAD_FROM_STACK = 0x24048b48, ITS_REGISTER = 0x00380004 };
    const uint8_t *code = image->bytes + function;
    bool loads_it = (number_at(image, function, 4) & ~ITS_REGISTER) == LOAD_FROM_STACK; /* mov reg, [rsp] */
    return !image->is_for_arm && (loads_it || (code[*code == REX_B] & 0xf8) == POP);
}
