/* Reads the headers and the dynamic section of an ELF file, which may be damaged, or may change meanwhile. */
#include "supervisor.h"

bool read_file_header(int fd, Elf64_Ehdr *header) {
    return read_at(fd, 0, header, sizeof *header) && !memcmp(header->e_ident, ELFMAG, SELFMAG) &&
           header->e_ident[EI_CLASS] == ELFCLASS64;
}

bool read_headers(int fd, struct headers *headers) {
    const Elf64_Ehdr *file = &headers->file;
    if (!read_file_header(fd, &headers->file) || file->e_phnum > MAX_SEGMENTS) return false;
    headers->fd = fd;
    headers->count = file->e_phnum;
    return read_at(fd, file->e_phoff, headers->segments, file->e_phnum * sizeof(Elf64_Phdr));
}

const Elf64_Phdr *segment_of_type(const struct headers *headers, uint32_t type) {
    EACH_SEGMENT(segment, headers)
        if (segment->p_type == type) return segment;
    return NULL;
}

/* Reads from the file what its own address stands for. */
bool read_address(const struct headers *headers, uint64_t address, void *data, size_t size) {
    EACH_SEGMENT(segment, headers)
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            return read_at(headers->fd, address - segment->p_vaddr + segment->p_offset, data, size);
    return false;
}

uint64_t dynamic_value(const struct headers *headers, int64_t tag) {
    const Elf64_Phdr *dynamic = segment_of_type(headers, PT_DYNAMIC);
    Elf64_Dyn entry;
    for (uint64_t at = 0; dynamic && at < dynamic->p_filesz; at += sizeof entry) {
        if (!read_at(headers->fd, dynamic->p_offset + at, &entry, sizeof entry) || entry.d_tag == DT_NULL) break;
        if (entry.d_tag == tag) return entry.d_un.d_val;
    }
    return 0;
}

/* The word of a weak symbol may stay 0. */
static bool changes_its_word(const struct headers *headers, const Elf64_Rela *relocation) {
    Elf64_Sym symbol;
    switch (ELF64_R_TYPE(relocation->r_info)) {
    case R_X86_64_RELATIVE: case R_AARCH64_RELATIVE: return true;
    case R_X86_64_JUMP_SLOT: case R_AARCH64_JUMP_SLOT: case R_X86_64_GLOB_DAT: case R_AARCH64_GLOB_DAT: break;
    default: return false;
    }
    uint64_t address = dynamic_value(headers, DT_SYMTAB) + ELF64_R_SYM(relocation->r_info) * sizeof symbol;
    return read_address(headers, address, &symbol, sizeof symbol) && ELF64_ST_BIND(symbol.st_info) != STB_WEAK;
}

static uint64_t last_word_of(const struct headers *headers, int64_t table_tag, int64_t size_tag) {
    uint64_t table = dynamic_value(headers, table_tag);
    Elf64_Rela relocation;
    for (uint64_t count = dynamic_value(headers, size_tag) / sizeof relocation; count > 0; count--) {
        if (!read_address(headers, table + (count - 1) * sizeof relocation, &relocation, sizeof relocation)) break;
        if (changes_its_word(headers, &relocation)) return relocation.r_offset;
    }
    return 0;
}

/* Returns the address of the last word that the loader has to fill in, or 0. */
uint64_t last_filled_word(const struct headers *headers) {
    uint64_t last = last_word_of(headers, DT_JMPREL, DT_PLTRELSZ);
    return last ? last : last_word_of(headers, DT_RELA, DT_RELASZ);
}
