/* Aims libFuzzer's changes to an ELF file at one header or section, and leaves all else where it is.
 * Left alone it mostly changes padding, or moves the tables so that none of them is found. */
#include <elf.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t max_size);

struct part {
    uint64_t offset, size;
};

static int fits(struct part part, size_t size) {
    return part.size && part.offset < size && part.size <= size - part.offset;
}

static struct part choose_part(const uint8_t *bytes, size_t size, unsigned *seed) {
    Elf64_Ehdr file;
    Elf64_Shdr section;
    memcpy(&file, bytes, sizeof file);
    unsigned kind = rand_r(seed) % 8, number = rand_r(seed);
    if (kind == 0 || !file.e_phnum || !file.e_shnum) return (struct part){0, sizeof file};
    if (kind <= 2) return (struct part){file.e_phoff + number % file.e_phnum * sizeof(Elf64_Phdr), sizeof(Elf64_Phdr)};
    struct part header = {file.e_shoff + number % file.e_shnum * sizeof section, sizeof section};
    if (kind <= 4 || !fits(header, size)) return header;
    memcpy(&section, bytes + header.offset, sizeof section);
    return (struct part){section.sh_offset, section.sh_size};
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t max_size, unsigned seed) {
    if (size < sizeof(Elf64_Ehdr) || memcmp(bytes, ELFMAG, SELFMAG)) return LLVMFuzzerMutate(bytes, size, max_size);
    struct part part = choose_part(bytes, size, &seed);
    if (!fits(part, size) || rand_r(&seed) % 8 == 0) return LLVMFuzzerMutate(bytes, size, max_size);
    uint64_t start = rand_r(&seed) % part.size & -4, width = 4 << rand_r(&seed) % 4;
    if (width > part.size - start) width = part.size - start;
    LLVMFuzzerMutate(bytes + part.offset + start, width, width);
    return size;
}
