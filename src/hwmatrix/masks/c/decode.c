/* Decodes the length and the control flow of an instruction, and looks up what the model does with it.
 *
 * The lookup table is derived from iced-x86 by masks/native/instructions.py, which describes its layout.
 */
#include "decode.h"
#include "file.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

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

/* What the bytes up to the opcode say. */
struct encoding {
    unsigned space, map, prefix, w, vector_length;
    bool short_operand, short_address, rounds;
    bool unknown;    /* A CPU newer than the table may run it. */
    bool unassigned; /* It names an opcode map that no CPU has. */
};

bool load_instruction_table(const char *path) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct contents file = map_file(fd);
    close(fd);
    table = (const void *)file.bytes;
    instruction_table_digest = digest_of(file).low;
    return file.size > sizeof *table;
}

static const uint8_t *read_prefixes(const uint8_t *code, struct encoding *encoding, struct instruction *result) {
    const uint8_t *at = code;
    for (; ONE_BYTE[*at] == 'p' && at - code < MAX_LENGTH; at++) {
        encoding->w = (*at & 0xf8) == 0x48; /* REX counts only as the last prefix. */
        if (*at == 0x66) encoding->short_operand = true;
        if (*at == 0x67) encoding->short_address = true;
        if (*at == 0xf2 || *at == 0xf3) {
            /* One changed byte cannot weaken an instruction that repeats its prefix. */
            encoding->unknown |= encoding->prefix != NO_PREFIX;
            encoding->prefix = *at == 0xf3 ? PREFIX_F3 : PREFIX_F2;
            result->repeat_at = at - code;
        }
    }
    if (!encoding->prefix && encoding->short_operand) encoding->prefix = PREFIX_66;
    return at;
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

static const uint8_t *read_modrm(const uint8_t *code, const uint8_t *at, struct instruction *result) {
    unsigned mode = *at >> 6, base = *at & 7;
    result->rip_relative = mode == 0 && base == 5;
    at++;
    if (mode == 3) return at;
    if (base == 4) base = *at++ & 7;
    if (mode == 1) return at + 1;
    if (mode == 0 && base != 5) return at;
    result->displacement_at = at - code;
    memcpy(&result->displacement, at, 4);
    return at + 4;
}

static unsigned immediate_size(char operands, const struct encoding *encoding, const uint8_t *opcode) {
    unsigned full = encoding->short_operand && !encoding->w ? 2 : 4;
    switch (operands) {
    case 'b': return 1;
    case 'B': return 1;
    case 'w': return 2;
    case 'e': return 3;
    case 'd': return 4;
    case 'z': return full;
    case 'Z': return full;
    case 'v': return encoding->w ? 8 : full;
    case 'a': return encoding->short_address ? 4 : 8;
    case 't': return opcode[1] & 0x30 ? 0 : *opcode & 1 ? full : 1;
    default: /* EXTRQ and INSERTQ have two immediates. */
        return encoding->space == 1 && *opcode == 0x78 && encoding->prefix & 1 ? 2 : 0;
    }
}

static enum flow flow_of(unsigned space, const uint8_t *opcode) {
    if (space == 1) {
        if (*opcode >> 4 == 8) return BRANCH;
        if (*opcode == 0x05) return KERNEL;
        return *opcode == 0x0b || *opcode == 0xb9 || *opcode == 0xff ? STOP : NEXT;
    }
    if (space) return NEXT;
    unsigned group = opcode[1] >> 3 & 7;
    switch (*opcode) {
    case 0x70 ... 0x7f: return BRANCH;
    case 0xe0 ... 0xe3: return COUNTED_BRANCH;
    case 0xe8: return CALL;
    case 0xe9: case 0xeb: return JUMP;
    case 0xc3: return RETURN;
    case 0xcc: case 0xcd: case 0xf1: return KERNEL;
    case 0xc2: case 0xca: case 0xcb: case 0xcf: case 0xf4: return STOP;
    case 0xff: return group == 2 ? INDIRECT_CALL : group == 4 ? INDIRECT_JUMP : group == 3 || group == 5 ? STOP : NEXT;
    default: return NEXT;
    }
}

struct instruction decode(const uint8_t *code) {
    struct instruction result = {0};
    struct encoding encoding = {0};
    const uint8_t *opcode = read_escape(read_prefixes(code, &encoding, &result), &encoding), *at = opcode + 1;
    char operands = operands_of(&encoding, *opcode);
    result.opcode_at = opcode - code;

    unsigned form = 0;
    if (operands == 'm' || operands == 'B' || operands == 'Z' || operands == 't' || operands == 'r') {
        result.modrm_at = at - code;
        form = *at >= 0xc0 ? 8 + (*at & 63) : *at >> 3 & 7;
        at = operands == 'r' ? at + 1 : read_modrm(code, at, &result);
    }
    unsigned size = immediate_size(operands, &encoding, opcode);
    if (at + size - code > MAX_LENGTH || operands == 'x' || encoding.unassigned)
        return (struct instruction){.length = 1, .action = INVALID, .flow = STOP};
    if (size) {
        memcpy(&result.immediate, at, 8);
        result.immediate = (int64_t)((uint64_t)result.immediate << (64 - 8 * size)) >> (64 - 8 * size);
    }
    result.length = at + size - code;

    unsigned vector_length = encoding.rounds ? 2 : encoding.vector_length;
    unsigned row = table->row_of[encoding.space][encoding.prefix][encoding.w][vector_length][*opcode];
    result.action = encoding.unknown ? TRAP : table->rows[row][form];
    result.flow = flow_of(encoding.space, opcode);
    bool is_nop = encoding.space ? encoding.space == 1 && *opcode == 0x1f : *opcode == 0x90;
    result.is_padding = is_nop && !result.displacement && result.action == RUN;
    return result;
}
