/* Reads, maps and checksums files, and allocates memory. */
#include "supervisor.h"

#include <stdarg.h>

enum { LANES = 4, BLOCK = 16 * LANES };

char *format_path(char path[PATH_MAX], const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(path, PATH_MAX, format, values);
    va_end(values);
    return path;
}

int open_file(const char *path) { return open(path, O_RDONLY | O_CLOEXEC); }

bool read_at(int fd, uint64_t offset, void *data, size_t size) {
    return pread(fd, data, size, offset) == (ssize_t)size;
}

struct contents map_file(int fd) {
    struct stat file;
    if (fstat(fd, &file) || !S_ISREG(file.st_mode)) return (struct contents){0};
    void *bytes = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    return bytes == MAP_FAILED ? (struct contents){0} : (struct contents){bytes, file.st_size};
}

struct contents map_path(const char *path) {
    int fd = open_file(path);
    struct contents file = map_file(fd);
    close(fd);
    return file;
}

void unmap_file(struct contents file) {
    if (file.size) munmap((void *)file.bytes, file.size);
}

bool is_same_version(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* The operands are added back, so that a product of zero loses neither of them. */
static uint64_t mix(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xd1b54a32d192ed03);
    return ((uint64_t)product ^ (uint64_t)(product >> 64)) + a + (b << 32 | b >> 32);
}

static void absorb(uint64_t lanes[LANES], const uint8_t *block) {
    uint64_t words[2 * LANES];
    memcpy(words, block, BLOCK);
    for (int i = 0; i < LANES; i++) lanes[i] = mix(lanes[i] ^ words[2 * i], words[2 * i + 1]);
}

struct digest digest_of(struct contents file) {
    uint64_t lanes[LANES] = {file.size, 1, 2, 3};
    uint8_t last[BLOCK] = {0};
    size_t whole = file.size - file.size % BLOCK;
    for (size_t at = 0; at < whole; at += BLOCK) absorb(lanes, file.bytes + at);
    if (file.size > whole) memcpy(last, file.bytes + whole, file.size - whole);
    absorb(lanes, last);
    return (struct digest){mix(mix(lanes[0], lanes[1]), mix(lanes[2], lanes[3])),
                           mix(mix(lanes[3], lanes[0]), mix(lanes[1], lanes[2]))};
}

void *with_room(void *items, size_t count, size_t *capacity, size_t item_size) {
    if (count < *capacity) return items;
    *capacity = 2 * count + 16;
    items = realloc(items, *capacity * item_size);
    if (!items) abort();
    return items;
}

/* Returns memory that is all zeros. */
void *allocate(size_t size) {
    void *memory = calloc(1, size ? size : 1);
    if (!memory) abort();
    return memory;
}
