/* Reads from an ELF file's headers where its code is, and which addresses in that code are named. */
#include "native.h"

/* A patch holds a file offset in 30 bits. */
enum { MAX_OFFSET = 1 << 30, RELR_SECTION = 19 };
static const uint64_t MAX_ADDRESS = 3ULL << 30;

/* A file may put its tables at any offset. */
typedef Elf64_Shdr section_header __attribute__((aligned(1)));
typedef Elf64_Sym symbol_entry __attribute__((aligned(1)));
typedef Elf64_Rela relocation __attribute__((aligned(1)));
typedef uint64_t file_word __attribute__((aligned(1)));

static bool is_code(const struct image *image, uint64_t address) {
    EACH(range, image->code)
        if (range->start <= address && address < range->end) return true;
    return false;
}

static bool holds(struct contents file, uint64_t offset, uint64_t size) {
    return offset <= file.size && size <= file.size - offset;
}

static bool map_segments(struct image *image, const struct headers *headers, struct contents file) {
    uint64_t top = 0;
    EACH_SEGMENT(s, headers) {
        if (s->p_type != PT_LOAD || !s->p_filesz) continue;
        if (!holds(file, s->p_offset, s->p_filesz) || s->p_vaddr > MAX_ADDRESS) return false;
        if (page_of(s->p_vaddr) < top || (s->p_vaddr - s->p_offset) % PAGE) return false;
        top = page_end(s->p_vaddr + s->p_filesz);
    }
    if (!top || top > MAX_ADDRESS) return false;
    /* The spare page lets a reader run a little past the end. */
    uint8_t *bytes = mmap(NULL, top + PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) return false;
    image->bytes = bytes;
    image->size = top;
    EACH_SEGMENT(s, headers) {
        if (s->p_type != PT_LOAD || !s->p_filesz) continue;
        if (mmap(bytes + page_of(s->p_vaddr), s->p_vaddr % PAGE + s->p_filesz, PROT_READ, MAP_PRIVATE | MAP_FIXED,
                 headers->fd, page_of(s->p_offset)) == MAP_FAILED)
            return false;
        if (s->p_flags & PF_X && s->p_offset + s->p_filesz < MAX_OFFSET - PAGE) APPEND(image->code_segments, *s);
    }
    return true;
}

static bool in_code_segment(const struct image *image, const section_header *section) {
    EACH(s, image->code_segments)
        if (section->sh_addr >= s->p_vaddr && section->sh_size <= s->p_filesz &&
            section->sh_addr - s->p_vaddr <= s->p_filesz - section->sh_size)
            return true;
    return false;
}

static void classify_section(struct image *image, const section_header *section, const char *name) {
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

static void read_packed_relocations(struct image *image, struct range initializers, const file_word *words,
                                    size_t count) {
    uint64_t place = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_bitmap = words[i] & 1;
        if (!is_bitmap) place = words[i];
        for (int bit = 0; bit < (is_bitmap ? 63 : 1); bit++) {
            if (!is_bitmap || words[i] >> (bit + 1) & 1)
                note_pointer(image, initializers, place, word_at(image, place));
            place += 8;
        }
    }
}

static void read_addresses(struct image *image, struct range initializers, const section_header *section,
                           const void *data) {
    size_t size = section->sh_size;
    if (section->sh_type == SHT_SYMTAB || section->sh_type == SHT_DYNSYM) {
        for (const symbol_entry *symbol = data, *end = symbol + size / sizeof *symbol; symbol < end; symbol++) {
            int type = ELF64_ST_TYPE(symbol->st_info);
            if (symbol->st_shndx == SHN_UNDEF || type == STT_TLS) continue;
            if (type == STT_FUNC || type == STT_GNU_IFUNC)
                note(image, &image->entries, symbol->st_value);
            else if (type != STT_SECTION && section->sh_type == SHT_DYNSYM)
                note(image, &image->pointers, symbol->st_value);
        }
    } else if (section->sh_type == SHT_RELA && section->sh_flags & SHF_ALLOC) {
        for (const relocation *entry = data, *end = entry + size / sizeof *entry; entry < end; entry++) {
            if (ELF64_R_TYPE(entry->r_info) == R_X86_64_IRELATIVE) note(image, &image->entries, entry->r_addend);
            if (ELF64_R_TYPE(entry->r_info) == R_X86_64_RELATIVE)
                note_pointer(image, initializers, entry->r_offset, entry->r_addend);
        }
    } else if (section->sh_type == RELR_SECTION) {
        read_packed_relocations(image, initializers, data, size / 8);
    } else if (image->has_fixed_address && (section->sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC) {
        /* Such a file has no relocations, so any word may be a pointer. */
        for (uint64_t at = -section->sh_addr % 8; at + 8 <= size; at += 8)
            note_pointer(image, initializers, section->sh_addr + at, word_at(image, section->sh_addr + at));
    }
}

static bool read_sections(struct image *image, struct contents file, const Elf64_Ehdr *header) {
    if (header->e_shstrndx >= header->e_shnum) return false;
    if (!holds(file, header->e_shoff, header->e_shnum * sizeof(section_header))) return false;
    const section_header *sections = (const void *)(file.bytes + header->e_shoff), *end = sections + header->e_shnum;
    const section_header *names = sections + header->e_shstrndx;
    if (!names->sh_size || !holds(file, names->sh_offset, names->sh_size) ||
        file.bytes[names->sh_offset + names->sh_size - 1])
        return false;

    struct range initializers = {UINT32_MAX, 0};
    for (const section_header *s = sections; s < end; s++) {
        const char *name = s->sh_name < names->sh_size ? (char *)file.bytes + names->sh_offset + s->sh_name : "";
        classify_section(image, s, name);
        if (!strcmp(name, ".init") || !strcmp(name, ".fini")) note(image, &image->entries, s->sh_addr);
        if (s->sh_type != SHT_INIT_ARRAY && s->sh_type != SHT_FINI_ARRAY) continue;
        if (s->sh_addr < initializers.start) initializers.start = s->sh_addr;
        if (s->sh_addr + s->sh_size > initializers.end) initializers.end = s->sh_addr + s->sh_size;
    }
    for (const section_header *s = sections; s < end; s++)
        if (s->sh_type != SHT_NOBITS && holds(file, s->sh_offset, s->sh_size))
            read_addresses(image, initializers, s, file.bytes + s->sh_offset);
    return true;
}

bool load_image(struct image *image, int fd, struct contents file) {
    struct headers headers;
    const Elf64_Ehdr *header = &headers.file;
    if (!read_headers(fd, &headers) || header->e_machine != EM_X86_64) return false;
    image->has_fixed_address = header->e_type == ET_EXEC;
    if (!map_segments(image, &headers, file)) return false;

    if (!read_sections(image, file, header))
        EACH(s, image->code_segments) APPEND(image->code, (struct range){s->p_vaddr, s->p_vaddr + s->p_filesz});
    EACH(s, image->code_segments)
        if (s->p_offset == 0 && header->e_phoff == sizeof *header)
            APPEND(image->inert, (struct range){s->p_vaddr, s->p_vaddr + sizeof *header + header->e_phnum * sizeof *s});
    note(image, &image->entries, header->e_entry);
    EACH_SEGMENT(s, &headers)
        if (s->p_type == PT_GNU_EH_FRAME && s->p_vaddr < image->size) read_functions(image, s->p_vaddr);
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
