/* The x86-64 instruction decoder of the native mask. */
#include <stdbool.h>
#include <stdint.h>

/* The decoder may read this many bytes, though no instruction is longer than MAX_LENGTH. */
enum { MAX_LENGTH = 15, DECODER_REACH = 32 };

/* What the mask does with an instruction. masks/native/instructions.py uses the same numbers. */
enum action {
    RUN,     /* The model has it. */
    TRAP,    /* The model lacks it, or it is unknown. */
    ANSWER,  /* It is CPUID or XGETBV, which the supervisor answers. */
    WEAKEN,  /* It is LZCNT or TZCNT, which the model runs as BSR or BSF. */
    INVALID, /* No CPU runs it in 64-bit mode. */
};

/* Where control goes after an instruction. */
enum flow {
    NEXT,
    JUMP,
    BRANCH,
    COUNTED_BRANCH, /* LOOP and JRCXZ, which have only a short form. */
    CALL,
    INDIRECT_JUMP,
    INDIRECT_CALL,
    RETURN,
    KERNEL, /* A system call or a breakpoint, which may or may not come back. */
    STOP,
};

/* The bytes that replace a part of an instruction, for TRAP, ANSWER and WEAKEN. */
enum { INVALID_OPCODE = 0x06, BREAKPOINT = 0xcc, IDLE_PREFIX = 0x3e };

struct instruction {
    uint8_t length, action, flow;
    uint8_t opcode_at, modrm_at, displacement_at, repeat_at; /* Offsets into the instruction. */
    bool rip_relative, is_padding;
    int32_t displacement;
    int64_t immediate; /* For a direct branch, the distance from the next instruction. */
};

/* The digest of the loaded table, which is a part of the name of each stored scan. */
extern uint64_t instruction_table_digest;

bool load_instruction_table(const char *path);
struct instruction decode(const uint8_t *code);

static inline bool is_direct(enum flow flow) { return flow >= JUMP && flow <= CALL; }
static inline bool needs_patch(enum action action) { return action != RUN && action != INVALID; }
