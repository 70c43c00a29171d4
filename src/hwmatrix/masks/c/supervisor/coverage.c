/* Keeps the libraries whose kernels are watched, and records what runs of them. LIBRARY counts from 0:
 *
 *   ran LIBRARY KERNEL PART     once for each part
 *   trapped LIBRARY KERNEL      the CPU lacks one of the kernel's instructions
 */
#include "supervisor.h"

#include <sys/statvfs.h>

static LIST(struct watched) libraries;

/* A file that has been compared with the libraries. */
struct known_file {
    struct stat status;
    struct watched *library;
};
static LIST(struct known_file) known_files;

/* The folder has a `list`, with a line for each library: its path in the cell, if it has one. The marks of each
 * are in a file that is named by its number. */
bool start_watching(const char *folder) {
    FILE *list = fopen(PATH("%s/list", folder), "re");
    if (!list) return false;
    for (char line[PATH_MAX + 2]; fgets(line, sizeof line, list);) {
        struct contents file = map_path(PATH("%s/%zu", folder, libraries.count));
        const struct marks *marks = (const void *)file.bytes;
        if (file.size < sizeof *marks || file.size != sizeof *marks + marks->count * sizeof(struct mark)) return false;
        line[strcspn(line, "\n")] = 0;
        APPEND(libraries, (struct watched){strdup(line), marks, allocate(marks->kernel_count * sizeof(uint64_t))});
    }
    return !fclose(list);
}

bool is_watching(void) { return libraries.count; }

/* A layer's own file is known by its path. Any other, such as one that was unpacked from a jar, by its bytes. */
static struct watched *identify(int fd, uint64_t size) {
    char path[PATH_MAX] = "";
    struct statvfs system;
    if (!fstatvfs(fd, &system) && system.f_flag & ST_RDONLY &&
        readlink(PATH("/proc/self/fd/%d", fd), path, sizeof path - 1) > 0)
        EACH(library, libraries)
            if (library->marks->size == size && !strcmp(library->path, path)) return library;
    struct contents file = map_file(fd);
    struct digest digest = digest_of(file);
    unmap_file(file);
    EACH(library, libraries)
        if (!memcmp(&library->marks->digest, &digest, sizeof digest)) return library;
    return NULL;
}

/* Returns NULL unless the file has the bytes of a watched library. */
struct watched *watched_library(int fd) {
    struct stat status;
    bool has_size_of_one = false;
    if (!is_watching() || fstat(fd, &status)) return NULL;
    EACH(library, libraries) has_size_of_one |= library->marks->size == (uint64_t)status.st_size;
    if (!has_size_of_one) return NULL;
    EACH(known, known_files)
        if (is_same_version(&known->status, &status)) return known->library;
    struct watched *library = identify(fd, status.st_size);
    /* The descriptor that stays open keeps a later file from getting the same inode. */
    if (fcntl(fd, F_DUPFD_CLOEXEC, 0) >= 0) APPEND(known_files, (struct known_file){status, library});
    return library;
}

/* Returns the marks from one offset up to another. */
struct mark_range marks_between(const struct watched *library, uint64_t from, uint64_t to) {
    const struct mark *bounds[2];
    for (int side = 0; side < 2; side++) {
        size_t low = 0, high = library->marks->count;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (library->marks->items[middle].offset < (side ? to : from))
                low = middle + 1;
            else
                high = middle;
        }
        bounds[side] = library->marks->items + low;
    }
    return (struct mark_range){bounds[0], bounds[1] - bounds[0]};
}

const struct mark *mark_at(const struct watched *library, uint64_t offset) {
    struct mark_range marks = marks_between(library, offset, offset + 1);
    return marks.count ? marks.items : NULL;
}

bool has_run(const struct watched *library, const struct mark *mark) {
    return library->ran[mark->kernel] >> mark->part & 1;
}

/* Whichever of a kernel's marks has run, the kernel has been entered. */
void note_mark(struct watched *library, const struct mark *mark) {
    if (!has_run(library, mark)) report("ran\t%td\t%u\t%u", library - libraries.items, mark->kernel, mark->part);
    library->ran[mark->kernel] |= 1ULL << mark->part | 1ULL << ENTRY;
}

/* Returns the marks that a thread at this address comes to before its next branch. */
static struct mark_range marks_ahead(struct mapping mapping, uint64_t address) {
    if (!mapping.library) return (struct mark_range){0};
    uint64_t offset = address - mapping.start + mapping.offset;
    struct mark_range later = marks_between(mapping.library, offset, offset + UINT16_MAX + 1), ahead = {later.items};
    EACH(mark, later) {
        if (mark->offset - mark->lead > offset) break;
        ahead.count++;
    }
    return ahead;
}

void note_block(struct mapping mapping, uint64_t address) {
    struct mark_range ahead = marks_ahead(mapping, address);
    EACH(mark, ahead) note_mark(mapping.library, mark);
}

void note_illegal_instruction(struct mapping mapping, uint64_t address) {
    struct mark_range ahead = marks_ahead(mapping, address);
    if (ahead.count) report("trapped\t%td\t%u", mapping.library - libraries.items, ahead.items->kernel);
}
