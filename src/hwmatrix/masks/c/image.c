/* Reads from an ELF file's headers where its code is, and which addresses in that code are named. */
#include "scan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A patch holds a file offset in 30 bits. */
enum { MAX_OFFSET = 1 << 30, RELR_SECTION = 19 };
static const uint64_t MAX_ADDRESS = 3ULL << 30;

bool is_code(const struct image *image, uint64_t address) {
    EACH(range, image->code)
        if (range->start <= address && address < range->end) return true;
    return false;
}

static bool holds(struct contents file, uint64_t offset, uint64_t size) {
    return offset <= file.size && size <= file.size - offset;
}

static bool map_segments(struct image *image, int fd, struct contents file, const Elf64_Phdr *segments, int count) {
    uint64_t top = 0;
    for (const Elf64_Phdr *s = segments; s < segments + count; s++) {
        if (s->p_type != PT_LOAD || !s->p_filesz) continue;
        if (!holds(file, s->p_offset, s->p_filesz) || s->p_vaddr > MAX_ADDRESS) return false;
        if (page_of(s->p_vaddr) < top || (s->p_vaddr - s->p_offset) % PAGE) return false;
        top = page_end(s->p_vaddr + s->p_filesz);
    }
    if (!top || top > MAX_ADDRESS) return false;
    /* The spare page lets a reader run a little past the end. */
    uint8_t *bytes = mmap(NULL, top + PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) return false;
    image->bytes = bytes, image->size = top;
    for (const Elf64_Phdr *s = segments; s < segments + count; s++) {
        if (s->p_type != PT_LOAD || !s->p_filesz) continue;
        if (mmap(bytes + page_of(s->p_vaddr), s->p_vaddr % PAGE + s->p_filesz, PROT_READ, MAP_PRIVATE | MAP_FIXED,
                 fd, page_of(s->p_offset)) == MAP_FAILED)
            return false;
        if (s->p_flags & PF_X && s->p_offset + s->p_filesz < MAX_OFFSET - PAGE) APPEND(image->code_segments, *s);
    }
    return true;
}

static bool in_code_segment(const struct image *image, const Elf64_Shdr *section) {
    EACH(s, image->code_segments)
        if (section->sh_addr >= s->p_vaddr && section->sh_size <= s->p_filesz &&
            section->sh_addr - s->p_vaddr <= s->p_filesz - section->sh_size)
            return true;
    return false;
}

static void classify_section(struct image *image, const Elf64_Shdr *section, const char *name) {
    if (!(section->sh_flags & SHF_ALLOC) || section->sh_type == SHT_NOBITS || !in_code_segment(image, section)) return;
    struct range range = {section->sh_addr, section->sh_addr + section->sh_size};
    range.is_stubs = !strncmp(name, ".plt", 4) || !strcmp(name, ".iplt");
    if (section->sh_flags & SHF_EXECINSTR)
        APPEND(image->code, range);
    else if (section->sh_type != SHT_PROGBITS || !strncmp(name, ".eh_frame", 9) ||
             !strcmp(name, ".gcc_except_table") || !strcmp(name, ".interp"))
        APPEND(image->inert, range);
}

static void note(struct image *image, address_list *list, uint64_t address) {
    if (is_code(image, address)) APPEND(*list, address);
}

static uint64_t word_at(const struct image *image, uint64_t address) {
    uint64_t word = 0;
    if (address < image->size) memcpy(&word, image->bytes + address, sizeof word);
    return word;
}

/* Notes a pointer, which is sure to be code if it lies in a list of constructors or destructors. */
static void note_pointer(struct image *image, struct range initializers, uint64_t place, uint64_t value) {
    note(image, initializers.start <= place && place < initializers.end ? &image->entries : &image->pointers, value);
}

static void read_packed_relocations(struct image *image, struct range initializers, const uint64_t *words,
                                    size_t count) {
    uint64_t place = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_bitmap = words[i] & 1;
        if (!is_bitmap) place = words[i];
        for (int bit = 0; bit < (is_bitmap ? 63 : 1); bit++, place += 8)
            if (!is_bitmap || words[i] >> (bit + 1) & 1)
                note_pointer(image, initializers, place, word_at(image, place));
    }
}

static void read_addresses(struct image *image, struct range initializers, const Elf64_Shdr *section,
                           const void *data) {
    size_t size = section->sh_size;
    if (section->sh_type == SHT_SYMTAB || section->sh_type == SHT_DYNSYM) {
        for (const Elf64_Sym *symbol = data; size >= sizeof *symbol; symbol++, size -= sizeof *symbol) {
            int type = ELF64_ST_TYPE(symbol->st_info);
            if (symbol->st_shndx == SHN_UNDEF || type == STT_TLS) continue;
            if (type == STT_FUNC || type == STT_GNU_IFUNC)
                note(image, &image->entries, symbol->st_value);
            else if (type != STT_SECTION && section->sh_type == SHT_DYNSYM)
                note(image, &image->pointers, symbol->st_value);
        }
    } else if (section->sh_type == SHT_RELA && section->sh_flags & SHF_ALLOC) {
        for (const Elf64_Rela *entry = data; size >= sizeof *entry; entry++, size -= sizeof *entry) {
            if (ELF64_R_TYPE(entry->r_info) == R_X86_64_IRELATIVE) note(image, &image->entries, entry->r_addend);
            if (ELF64_R_TYPE(entry->r_info) == R_X86_64_RELATIVE)
                note_pointer(image, initializers, entry->r_offset, entry->r_addend);
        }
    } else if (section->sh_type == RELR_SECTION) {
        read_packed_relocations(image, initializers, data, size / 8);
    } else if (image->has_fixed_address && (section->sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC) {
        /* Such a file has no relocations, so any word may be a pointer. */
        for (uint64_t place = (section->sh_addr + 7) & -8; place + 8 <= section->sh_addr + size; place += 8)
            note_pointer(image, initializers, place, word_at(image, place));
    }
}

static bool read_sections(struct image *image, struct contents file, const Elf64_Ehdr *header) {
    if (header->e_shstrndx >= header->e_shnum || !holds(file, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr)))
        return false;
    const Elf64_Shdr *sections = (const void *)(file.bytes + header->e_shoff), *end = sections + header->e_shnum;
    const Elf64_Shdr *names = sections + header->e_shstrndx;
    if (!names->sh_size || !holds(file, names->sh_offset, names->sh_size) ||
        file.bytes[names->sh_offset + names->sh_size - 1])
        return false;

    struct range initializers = {UINT32_MAX, 0};
    for (const Elf64_Shdr *s = sections; s < end; s++) {
        const char *name = s->sh_name < names->sh_size ? (char *)file.bytes + names->sh_offset + s->sh_name : "";
        classify_section(image, s, name);
        if (!strcmp(name, ".init") || !strcmp(name, ".fini")) note(image, &image->entries, s->sh_addr);
        if (s->sh_type != SHT_INIT_ARRAY && s->sh_type != SHT_FINI_ARRAY) continue;
        if (s->sh_addr < initializers.start) initializers.start = s->sh_addr;
        if (s->sh_addr + s->sh_size > initializers.end) initializers.end = s->sh_addr + s->sh_size;
    }
    for (const Elf64_Shdr *s = sections; s < end; s++)
        if (s->sh_type != SHT_NOBITS && holds(file, s->sh_offset, s->sh_size))
            read_addresses(image, initializers, s, file.bytes + s->sh_offset);
    return true;
}

bool load_image(struct image *image, int fd, struct contents file) {
    const Elf64_Ehdr *header = (const void *)file.bytes;
    if (file.size < sizeof *header || memcmp(header->e_ident, ELFMAG, SELFMAG) ||
        header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64 ||
        !holds(file, header->e_phoff, header->e_phnum * sizeof(Elf64_Phdr)))
        return false;
    const Elf64_Phdr *segments = (const void *)(file.bytes + header->e_phoff);
    image->has_fixed_address = header->e_type == ET_EXEC;
    if (!map_segments(image, fd, file, segments, header->e_phnum)) return false;

    if (!read_sections(image, file, header))
        EACH(s, image->code_segments) APPEND(image->code, (struct range){s->p_vaddr, s->p_vaddr + s->p_filesz});
    EACH(s, image->code_segments)
        if (s->p_offset == 0 && header->e_phoff == sizeof *header)
            APPEND(image->inert, (struct range){s->p_vaddr, s->p_vaddr + sizeof *header + header->e_phnum * sizeof *s});
    note(image, &image->entries, header->e_entry);
    for (int i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == PT_GNU_EH_FRAME && segments[i].p_vaddr < image->size)
            read_functions(image, segments[i].p_vaddr);
    return true;
}

void free_image(struct image *image) {
    if (image->bytes) munmap((void *)image->bytes, (size_t)image->size + PAGE);
    free(image->code_segments.items);
    free(image->code.items);
    free(image->inert.items);
    free(image->functions.items);
    free(image->entries.items);
    free(image->pointers.items);
}
