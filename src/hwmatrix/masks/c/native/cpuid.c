/* Answers CPUID and XGETBV from the model's table, which masks/native/cpuid.py writes. */
#include "native.h"

#include <cpuid.h>

/* The ranges of leaves start at 0, 0x40000000 and 0x80000000. */
enum { RANGES = 3, LEAVES = 0x28, SUBLEAVES = 8, XSAVE_LEAF = 0xd };
static uint32_t table[RANGES][LEAVES][SUBLEAVES][4];

bool load_cpuid_table(const char *path) {
    int fd = open_file(path);
    bool is_whole = read(fd, table, sizeof table) == sizeof table;
    close(fd);
    return is_whole;
}

/* XSAVE itself is the real CPU's, so the sizes and offsets of what it writes have to be too. */
static void use_hosts_layout(uint32_t subleaf, uint32_t registers[4]) {
    uint32_t host[4];
    __cpuid_count(XSAVE_LEAF, subleaf, host[0], host[1], host[2], host[3]);
    if (subleaf > 1) memcpy(registers, host, sizeof host);
    registers[1] = host[1];
    if (subleaf == 0) registers[2] = host[2];
}

/* The last leaf and the last subleaf of the table stand for all that lie beyond it. */
void model_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]) {
    uint32_t range = leaf >> 30, index = leaf & 0x3fffffff;
    bool is_listed = range < RANGES && index < LEAVES;
    memcpy(registers,
           table[is_listed ? range : 0][is_listed ? index : LEAVES - 1][subleaf < SUBLEAVES ? subleaf : SUBLEAVES - 1],
           16);
    if (leaf == XSAVE_LEAF && table[0][0][0][0] >= XSAVE_LEAF && table[0][XSAVE_LEAF][0][0])
        use_hosts_layout(subleaf, registers);
}

/* Sets the registers as the instruction would. Returns false if it is neither CPUID nor XGETBV. */
bool answer_instruction(const uint8_t *code, struct user_regs_struct *regs) {
    struct instruction instruction = decode(code);
    if (instruction.action != ANSWER) return false;
    uint32_t answer[4];
    if (instruction.modrm_at) { /* XGETBV gives the register state that the model can have. */
        model_cpuid(XSAVE_LEAF, 0, answer);
    } else {
        model_cpuid(regs->rax, regs->rcx, answer);
        regs->rbx = answer[1];
        regs->rcx = answer[2];
    }
    regs->rax = answer[0];
    regs->rdx = answer[3];
    return true;
}
