/* Reads from an ELF file's headers where its code is, and which addresses in that code are named. */
#include "native.h"

/* A patch holds a file offset in 30 bits. */
enum { MAX_OFFSET = 1 << 30, RELR_SECTION = 19, RELR_SIZE_TAG = 35, RELR_TAG = 36 };
static const uint64_t MAX_ADDRESS = 3ULL << 30;

/* A file may put its tables at any offset. */
typedef Elf64_Shdr section_header __attribute__((aligned(1)));
typedef Elf64_Sym symbol_entry __attribute__((aligned(1)));
typedef Elf64_Rela relocation __attribute__((aligned(1)));
typedef uint64_t file_word __attribute__((aligned(1)));

static bool lies_in(struct range range, uint64_t address) { return range.start <= address && address < range.end; }

static bool is_code(const struct image *image, uint64_t address) {
    EACH(range, image->code)
        if (lies_in(*range, address)) return true;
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
        bool is_data = (s->p_flags & (PF_W | PF_X)) == PF_W;
        if (mmap(bytes + page_of(s->p_vaddr), s->p_vaddr % PAGE + s->p_filesz, PROT_READ | (is_data ? PROT_WRITE : 0),
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, headers->fd, page_of(s->p_offset)) == MAP_FAILED)
            return false;
        struct range filled = {s->p_vaddr, s->p_vaddr + s->p_filesz};
        APPEND(image->filled, filled);
        if (is_data) APPEND(image->writable, filled);
        if (!(s->p_flags & PF_X)) continue;
        if (s->p_offset + s->p_filesz < MAX_OFFSET - PAGE)
            APPEND(image->code_segments, *s);
        else
            image->has_code_out_of_reach = true;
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

/* Where a pointer means more or less than it does elsewhere. */
struct places {
    struct range initializers; /* The lists of constructors and destructors, whose pointers are sure to be code. */
    struct range go_table;     /* It names only what is already known. */
};

static void note_pointer(struct image *image, struct places places, uint64_t place, uint64_t value) {
    if (lies_in(places.go_table, place)) return;
    note(image, lies_in(places.initializers, place) ? &image->entries : &image->pointers, value);
}

static void read_packed_relocations(struct image *image, struct places places, const file_word *words,
                                    size_t count) {
    uint64_t place = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_bitmap = words[i] & 1;
        if (!is_bitmap) place = words[i];
        for (int bit = 0; bit < (is_bitmap ? 63 : 1); bit++) {
            if (!is_bitmap || words[i] >> (bit + 1) & 1)
                note_pointer(image, places, place, number_at(image, place, 8));
            place += 8;
        }
    }
}

static bool is_relative(const relocation *entry) {
    return ELF64_R_TYPE(entry->r_info) == R_X86_64_RELATIVE || ELF64_R_TYPE(entry->r_info) == R_AARCH64_RELATIVE;
}

static void read_addresses(struct image *image, struct places places, const Elf64_Shdr *section,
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
            if (is_relative(entry)) note_pointer(image, places, entry->r_offset, entry->r_addend);
        }
    } else if (section->sh_type == RELR_SECTION) {
        read_packed_relocations(image, places, data, size / 8);
    } else if (image->has_fixed_address && (section->sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC) {
        /* Such a file has no relocations, so any word may be a pointer. */
        for (uint64_t at = -section->sh_addr % 8; at + 8 <= size; at += 8)
            note_pointer(image, places, section->sh_addr + at, number_at(image, section->sh_addr + at, 8));
    }
}

/* The file's own sections, or those that its segments imply. */
struct sections {
    LIST(Elf64_Shdr) all;
    struct contents names;
};

static const char *name_of(const struct sections *sections, const Elf64_Shdr *section) {
    return section->sh_name < sections->names.size ? (const char *)sections->names.bytes + section->sh_name : "";
}

static bool read_sections(struct sections *sections, struct contents file, const Elf64_Ehdr *header) {
    if (header->e_shstrndx >= header->e_shnum) return false;
    if (!holds(file, header->e_shoff, header->e_shnum * sizeof(section_header))) return false;
    const section_header *table = (const void *)(file.bytes + header->e_shoff), *names = table + header->e_shstrndx;
    if (!names->sh_size || !holds(file, names->sh_offset, names->sh_size) ||
        file.bytes[names->sh_offset + names->sh_size - 1])
        return false;
    sections->names = (struct contents){file.bytes + names->sh_offset, names->sh_size};
    for (int i = 0; i < header->e_shnum; i++) APPEND(sections->all, table[i]);
    return true;
}

/* Each segment stands for a section, and so does each table of relocations that the loader is told of. */
static void infer_sections(struct sections *sections, const struct headers *headers) {
    static const struct {
        uint32_t type, address_tag, size_tag;
    } TABLES[] = {{SHT_RELA, DT_RELA, DT_RELASZ}, {RELR_SECTION, RELR_TAG, RELR_SIZE_TAG}};
    EACH_SEGMENT(s, headers) {
        uint64_t flags = SHF_ALLOC | (s->p_flags & PF_X ? SHF_EXECINSTR : 0);
        if (s->p_type == PT_LOAD && s->p_filesz)
            APPEND(sections->all, (Elf64_Shdr){0, SHT_PROGBITS, flags, s->p_vaddr, s->p_offset, s->p_filesz});
    }
    for (size_t i = 0; i < sizeof TABLES / sizeof *TABLES; i++) {
        uint64_t address = dynamic_value(headers, TABLES[i].address_tag);
        uint64_t size = dynamic_value(headers, TABLES[i].size_tag);
        EACH_SEGMENT(s, headers) {
            uint64_t offset = address - s->p_vaddr + s->p_offset;
            if (s->p_type == PT_LOAD && address - s->p_vaddr < s->p_filesz)
                APPEND(sections->all, (Elf64_Shdr){0, TABLES[i].type, SHF_ALLOC, address, offset, size});
        }
    }
}

/* The range is empty unless the section lies in what the file fills of a segment. */
static struct range range_of(const struct image *image, const Elf64_Shdr *section) {
    EACH(range, image->filled)
        if (lies_in(*range, section->sh_addr) && section->sh_size <= range->end - section->sh_addr)
            return (struct range){section->sh_addr, section->sh_addr + section->sh_size};
    return (struct range){0};
}

static struct range section_named(const struct image *image, const struct sections *sections, const char *name) {
    EACH(s, sections->all)
        if (!strcmp(name_of(sections, s), name)) return range_of(image, s);
    return (struct range){0};
}

/* Fills in the pointers of the image's writable data, as the loader would at address 0. */
static void relocate(struct image *image, const struct sections *sections, struct contents file) {
    EACH(section, sections->all) {
        if (section->sh_type != SHT_RELA || !(section->sh_flags & SHF_ALLOC)) continue;
        if (!holds(file, section->sh_offset, section->sh_size)) continue;
        const relocation *entry = (const void *)(file.bytes + section->sh_offset);
        for (const relocation *end = entry + section->sh_size / sizeof *entry; entry < end; entry++) {
            if (!is_relative(entry)) continue;
            EACH(range, image->writable)
                if (lies_in(*range, entry->r_offset) && lies_in(*range, entry->r_offset + 7))
                    *(file_word *)(image->bytes + entry->r_offset) = entry->r_addend;
        }
    }
}

/* Returns where Go's table lies, if there is one. Every Go program has a section named .noptrdata. */
static struct range find_functions(struct image *image, const struct headers *headers, const struct sections *sections,
                                   struct contents file) {
    const Elf64_Phdr *index = segment_of_type(headers, PT_GNU_EH_FRAME);
    uint64_t entry = headers->file.e_entry;
    struct range go_table = {0};
    if (index && index->p_vaddr < image->size) read_indexed_frames(image, index->p_vaddr);
    if (!image->functions.count) search_for_frames(image, section_named(image, sections, ".eh_frame"), 0);
    if (!image->functions.count && !sections->names.size && entry)
        EACH(s, sections->all)
            if (s->sh_type == SHT_PROGBITS) search_for_frames(image, range_of(image, s), entry);
    if (!sections->names.size || section_named(image, sections, ".noptrdata").end) {
        relocate(image, sections, file);
        go_table = read_go_functions(image);
        spare_checked_go_code(image, section_named(image, sections, ".go.buildinfo"),
                              section_named(image, sections, ".go.fipsinfo").start);
    }
    order_functions(image);
    return go_table;
}

static struct range find_initializers(const struct sections *sections) {
    struct range initializers = {UINT32_MAX, 0};
    EACH(s, sections->all) {
        if (s->sh_type != SHT_INIT_ARRAY && s->sh_type != SHT_FINI_ARRAY) continue;
        if (s->sh_addr < initializers.start) initializers.start = s->sh_addr;
        if (s->sh_addr + s->sh_size > initializers.end) initializers.end = s->sh_addr + s->sh_size;
    }
    return initializers;
}

bool load_image(struct image *image, int fd, struct contents file) {
    struct headers headers;
    const Elf64_Ehdr *header = &headers.file;
    if (!read_headers(fd, &headers)) return false;
    image->is_for_arm = header->e_machine == EM_AARCH64;
    if (!image->is_for_arm && header->e_machine != EM_X86_64) return false;
    image->entry_point = header->e_entry;
    image->has_fixed_address = header->e_type == ET_EXEC;
    if (!map_segments(image, &headers, file)) return false;

    struct sections sections = {0};
    if (!read_sections(&sections, file, header)) infer_sections(&sections, &headers);
    EACH(s, sections.all) classify_section(image, s, name_of(&sections, s));
    EACH(s, image->code_segments)
        if (s->p_offset == 0 && header->e_phoff == sizeof *header)
            APPEND(image->inert, (struct range){s->p_vaddr, s->p_vaddr + sizeof *header + header->e_phnum * sizeof *s});
    struct places places = {find_initializers(&sections), find_functions(image, &headers, &sections, file)};
    EACH(s, sections.all)
        if (s->sh_type != SHT_NOBITS && holds(file, s->sh_offset, s->sh_size))
            read_addresses(image, places, s, file.bytes + s->sh_offset);
    note(image, &image->entries, header->e_entry);
    note(image, &image->entries, section_named(image, &sections, ".init").start);
    note(image, &image->entries, section_named(image, &sections, ".fini").start);
    free(sections.all.items);
    return true;
}

void free_image(struct image *image) {
    if (image->bytes) munmap((void *)image->bytes, (size_t)image->size + PAGE);
    free(image->code_segments.items);
    free(image->code.items);
    free(image->inert.items);
    free(image->filled.items);
    free(image->writable.items);
    free(image->functions.items);
    free(image->entries.items);
    free(image->pointers.items);
}
