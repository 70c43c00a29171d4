/* Decodes the length and the control flow of an instruction, and looks up what the model does with it.
 *
 * The lookup table is derived from iced-x86 by isa/x86_64/opcode_table.py, which describes its layout.
 * The common paths use arithmetic in place of branches, since a scan is bound by mispredictions.
 */
#include "native.h"

enum { VEX_SPACES = 4, EVEX_SPACES = 8, SPACES = 16, FORMS = 8 + 64 };
enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };

static const struct table {
    uint16_t row_of[SPACES][4][2][4][256]; /* By opcode space, prefix, W, vector length and opcode. */
    uint8_t rows[][FORMS];
} *table;
uint64_t instruction_table_digest;

/* What follows each opcode. `m` is a ModRM operand, `r` one that is always a register, and `.` nothing.
 * `b`, `w`, `d`, `z` and `v` are immediates of 1, 2, 4, 2 or 4, and 2 to 8 bytes; in upper case they follow
 * a ModRM operand. `e` is ENTER's 3 bytes, `a` an absolute address, and `t` the group that holds TEST.
 * `p` marks a prefix, and `x` an opcode that is invalid in 64-bit mode. */
static const char ONE_BYTE[] = "mmmmbzxxmmmmbzx."
                               "mmmmbzxxmmmmbzxx"
                               "mmmmbzpxmmmmbzpx"
                               "mmmmbzpxmmmmbzpx"
                               "pppppppppppppppp"
                               "................"
                               "xx.mppppzZbB...."
                               "bbbbbbbbbbbbbbbb"
                               "BZxBmmmmmmmmmmmm"
                               "..........x....."
                               "aaaa....bz......"
                               "bbbbbbbbvvvvvvvv"
                               "BBw...BZe.w..bx."
                               "mmmmx.x.mmmmmmmm"
                               "bbbbbbbbddxb...."
                               "p.pp..tt......mm";
static const char TWO_BYTE[] = "mmmm.........m.B"
                               "mmmmmmmmmmmmmmmm"
                               "rrrr....mmmmmmmm"
                               "................"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "BBBBmmm.mm..mmmm"
                               "dddddddddddddddd"
                               "mmmmmmmmmmmmmmmm"
                               "...mBmrr...mBmmm"
                               "mmmmmmmmmmBmmmmm"
                               "mmBmBBBm........"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm";

static const struct {
    uint8_t modrm, immediate[4]; /* The immediate's size as it is, with a 66 prefix, with REX.W, and with both. */
} OPERAND_SIZES[128] = {
    ['m'] = {1}, ['r'] = {1}, ['t'] = {1}, ['B'] = {1, {1, 1, 1, 1}}, ['Z'] = {1, {4, 2, 4, 4}},
    ['b'] = {0, {1, 1, 1, 1}}, ['w'] = {0, {2, 2, 2, 2}}, ['e'] = {0, {3, 3, 3, 3}}, ['d'] = {0, {4, 4, 4, 4}},
    ['z'] = {0, {4, 2, 4, 4}}, ['v'] = {0, {4, 2, 8, 8}},
};

/* What the bytes up to the opcode say. */
struct encoding {
    unsigned space, map, prefix, w, vector_length;
    bool short_operand, short_address, rounds;
    bool unknown;    /* A CPU newer than the table may run it. */
    bool unassigned; /* It names an opcode map that no CPU has. */
};

bool load_instruction_table(const char *path) {
    struct contents file = map_path(path);
    table = (const void *)file.bytes;
    instruction_table_digest = digest_of(file).low;
    return file.size > sizeof *table;
}

bool is_prefix(uint8_t byte) { return ONE_BYTE[byte] == 'p'; }

static const uint8_t *read_prefixes(const uint8_t *code, struct encoding *encoding, struct instruction *result) {
    for (const uint8_t *at = code;; at++) {
        bool is_rex = (*at & 0xf0) == 0x40;
        encoding->w = (*at & 0xf8) == 0x48; /* REX counts only as the last prefix. */
        if (ONE_BYTE[at[is_rex]] != 'p' || at - code >= MAX_LENGTH) return at + is_rex;
        if (*at == 0x66) encoding->short_operand = true;
        if (*at == 0x66 && !encoding->prefix) encoding->prefix = PREFIX_66;
        if (*at == 0x67) encoding->short_address = true;
        if (*at == 0xf2 || *at == 0xf3) {
            /* One changed byte cannot weaken an instruction that repeats its prefix. */
            encoding->unknown |= encoding->prefix >= PREFIX_F3;
            encoding->prefix = *at == 0xf3 ? PREFIX_F3 : PREFIX_F2;
            result->repeat_at = at - code;
        }
    }
}

/* Reads the escape bytes, or a VEX, EVEX or XOP prefix. Returns where the opcode is. */
static const uint8_t *read_escape(const uint8_t *at, struct encoding *encoding) {
    if (*at == 0x0f) {
        encoding->space = encoding->map = at[1] == 0x38 ? 2 : at[1] == 0x3a ? 3 : 1;
        encoding->unknown &= at[1] == 0xbc || at[1] == 0xbd;
        return at + (encoding->map == 1 ? 1 : 2);
    }
    if (*at == 0xc5) {
        *encoding = (struct encoding){VEX_SPACES + 1, 1, at[1] & 3, 0, at[1] >> 2 & 1};
        return at + 2;
    }
    if (*at == 0xc4 || (*at == 0x8f && at[1] & 0x18)) {
        unsigned map = at[1] & 0x1f;
        *encoding = (struct encoding){VEX_SPACES + (map & 3), map, at[2] & 3, at[2] >> 7, at[2] >> 2 & 1};
        encoding->unknown = map > 3;
        encoding->unassigned = *at == 0xc4 ? map == 0 || map > 7 : map > 10;
        return at + 3;
    }
    if (*at == 0x62) {
        unsigned map = at[1] & 7;
        *encoding = (struct encoding){EVEX_SPACES + map, map, at[2] & 3, at[2] >> 7, at[3] >> 5 & 3};
        encoding->rounds = at[3] & 0x10 && at[5] >= 0xc0;
        encoding->unknown = at[1] & 8 || !(at[2] & 4); /* APX and AVX10 give these bits a meaning. */
        return at + 4;
    }
    encoding->unknown = false;
    return at;
}

static char operands_of(const struct encoding *encoding, uint8_t opcode) {
    if (!encoding->space) return ONE_BYTE[opcode];
    if (encoding->map == 1) return encoding->space > 1 && (opcode | 1) == 0x7b ? 'm' : TWO_BYTE[opcode];
    return encoding->map == 3 || encoding->map == 8 ? 'B' : encoding->map == 10 ? 'Z' : 'm';
}

/* Reads a ModRM operand, if there is one. Returns its size. */
static unsigned read_modrm(const uint8_t *code, unsigned at, char operands, struct instruction *result) {
    unsigned is_there = OPERAND_SIZES[(int)operands].modrm, mode = code[at] >> 6, base = code[at] & 7;
    unsigned in_memory = is_there & (operands != 'r') & (mode != 3), has_sib = in_memory & (base == 4);
    unsigned is_relative = in_memory & (mode == 0) & (base == 5);
    unsigned is_long = is_relative | (in_memory & (mode == 2)) | (has_sib & (mode == 0) & ((code[at + 1] & 7) == 5));
    int32_t displacement;
    memcpy(&displacement, code + at + 1 + has_sib, 4);
    result->modrm_at = at * is_there;
    result->rip_relative = is_relative;
    result->displacement_at = at + 1 + has_sib;
    result->displacement = displacement & -(int32_t)is_long;
    return is_there + has_sib + (in_memory & (mode == 1)) + 4 * is_long;
}

static unsigned immediate_size(char operands, const struct encoding *encoding, const uint8_t *opcode) {
    if (operands == 't') operands = opcode[1] & 0x30 ? '.' : *opcode & 1 ? 'z' : 'b';
    if (operands == 'a') return encoding->short_address ? 4 : 8;
    if (*opcode == 0x78 && encoding->space == 1 && encoding->prefix & 1) return 2; /* EXTRQ and INSERTQ */
    return OPERAND_SIZES[(int)operands].immediate[2 * encoding->w + encoding->short_operand];
}

static enum flow flow_of(unsigned space, const uint8_t *opcode) {
    static const uint8_t of_opcode[SPACES][256] = {
        {[0x70 ... 0x7f] = BRANCH, [0xe0 ... 0xe3] = COUNTED_BRANCH, [0xe8] = CALL, [0xe9] = JUMP, [0xeb] = JUMP,
         [0xc2] = RETURN, [0xc3] = RETURN, [0xcc] = KERNEL, [0xcd] = KERNEL, [0xf1] = KERNEL,
         [0xca] = STOP, [0xcb] = STOP, [0xcf] = STOP, [0xf4] = STOP},
        {[0x80 ... 0x8f] = BRANCH, [0x05] = KERNEL, [0x0b] = STOP, [0xb9] = STOP, [0xff] = STOP},
    };
    static const uint8_t of_group[8] = {NEXT, NEXT, INDIRECT_CALL, STOP, INDIRECT_JUMP, STOP};
    return *opcode == 0xff && !space ? of_group[opcode[1] >> 3 & 7] : of_opcode[space][*opcode];
}

struct instruction decode(const uint8_t *code) {
    struct instruction result = {0};
    struct encoding encoding = {0};
    const uint8_t *opcode = read_escape(read_prefixes(code, &encoding, &result), &encoding);
    char operands = operands_of(&encoding, *opcode);
    result.opcode_at = opcode - code;

    unsigned at = result.opcode_at + 1 + read_modrm(code, result.opcode_at + 1, operands, &result);
    unsigned size = immediate_size(operands, &encoding, opcode), unused_bits = (64 - 8 * size) % 64;
    if (at + size > MAX_LENGTH || operands == 'x' || encoding.unassigned)
        return (struct instruction){.length = 1, .action = INVALID, .flow = STOP};
    uint64_t immediate;
    memcpy(&immediate, code + at, 8);
    result.immediate = (int64_t)(immediate << unused_bits) >> unused_bits & -(int64_t)(size != 0);
    result.length = at + size;

    unsigned in_register = opcode[1] >= 0xc0, vector_length = encoding.rounds ? 2 : encoding.vector_length;
    unsigned form = in_register * 8 + ((opcode[1] & 63) >> 3 * !in_register);
    unsigned row = table->row_of[encoding.space][encoding.prefix][encoding.w][vector_length][*opcode];
    result.action = encoding.unknown ? TRAP : table->rows[row][form]; /* Without ModRM, all forms agree. */
    result.flow = flow_of(encoding.space, opcode);
    unsigned name = encoding.space << 8 | *opcode;
    result.is_padding = (name == 0x090 || name == 0x11f) && !result.displacement && result.action == RUN;
    return result;
}
