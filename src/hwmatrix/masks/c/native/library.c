/* Finds the scan of a file: among those of this cell, in the store, or by scanning it. */
#include "native.h"

#include <sys/statvfs.h>

/* A small file can be rewritten within one tick of the clock, so its bytes are compared as well. */
enum { SMALL_FILE = 1 << 20 };
/* A large file runs from translations at first, which spares its scan where little of it runs. */
enum { LARGE_FILE = 4 << 20 };
/* Scans may take this many times as long as all else has taken so far, where QEMU takes about ten times. */
enum { SCAN_SHARE = 3, FREE_SCAN_US = 30000, SCANNED_BYTES_PER_US = 120, CODE_PER_ENTRY = 64 << 10 };

static LIST(struct library *) libraries;
static uint64_t first_use_us, scanning_us;

/* Counts a round trip that a scan of so much code would have spared. Tells whether there have been enough of
 * them, and the cell has also run for long enough to afford the scan. */
bool is_scan_due(struct library *library, uint64_t code_size) {
    uint64_t other_us = now_us() - first_use_us - scanning_us;
    return ++library->unscanned_entries > code_size / CODE_PER_ENTRY &&
           scanning_us + code_size / SCANNED_BYTES_PER_US <= FREE_SCAN_US + SCAN_SHARE * other_us;
}

static bool has_digest(struct contents contents, struct digest expected) {
    struct digest digest = digest_of(contents);
    return digest.low == expected.low && digest.high == expected.high;
}

static bool has_same_bytes(const struct library *library) {
    struct contents file = map_file(library->fd);
    bool is_same = has_digest(file, library->digest);
    unmap_file(file);
    return is_same;
}

bool library_has_changed(const struct library *library) {
    struct stat now;
    if (fstat(library->fd, &now) || !is_same_version(&now, &library->status)) return true;
    return now.st_size < SMALL_FILE && !has_same_bytes(library);
}

static struct contents checked_part(const struct scan *scan) {
    return (struct contents){(const uint8_t *)scan + sizeof scan->checksum, scan_size(scan) - sizeof scan->checksum};
}

static char *scan_path(const char *folder, const struct library *library, char path[PATH_MAX]) {
    struct digest digest = library->digest;
    return format_path(path, "%s/%016lx%016lx-%016lx", folder, digest.high, digest.low, instruction_table_digest);
}

static const struct scan *read_scan(const struct library *library) {
    char path[PATH_MAX];
    struct contents file = map_path(scan_path(mask.stored_scans, library, path));
    const struct scan *scan = (const void *)file.bytes;
    if (file.size >= sizeof *scan && scan_size(scan) == file.size && has_digest(checked_part(scan), scan->checksum))
        return scan;
    unmap_file(file);
    return NULL;
}

/* The harness moves the file into the store when the cell has ended. A failure only costs another scan. */
static void write_scan(const struct library *library, struct scan *scan) {
    char path[PATH_MAX];
    mkdir(mask.new_scans, 0755);
    scan->checksum = digest_of(checked_part(scan));
    int fd = open(scan_path(mask.new_scans, library, path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd >= 0 && write(fd, scan, scan_size(scan)) != (ssize_t)scan_size(scan)) unlink(path);
    close(fd);
}

static const struct scan *known_scan(const struct library *library) {
    EACH(other, libraries)
        if ((*other)->scan && !memcmp(&(*other)->digest, &library->digest, sizeof library->digest))
            return (*other)->scan;
    return mask.stored_scans ? read_scan(library) : NULL;
}

/* A file that has changed since it was mapped is not scanned, since the scan would get the wrong name. */
bool scan_library(struct library *library) {
    if (library->scan) return true;
    uint64_t started = now_us();
    struct contents file = map_file(library->fd);
    struct scan *scan =
        !library->is_writable || has_digest(file, library->digest) ? scan_file(library->fd, file) : NULL;
    unmap_file(file);
    if (scan && mask.new_scans) write_scan(library, scan);
    scanning_us += now_us() - started;
    return (library->scan = scan);
}

static bool is_named(int fd, const char *name) {
    char path[PATH_MAX] = "";
    const char *slash = readlink(PATH("/proc/self/fd/%d", fd), path, sizeof path - 1) > 0 ? strrchr(path, '/') : NULL;
    return slash && !strcmp(slash + 1, name);
}

static struct library *find_or_add(int fd) {
    struct stat status;
    struct statvfs system;
    if (fstat(fd, &status) || !S_ISREG(status.st_mode) || fstatvfs(fd, &system)) return NULL;
    EACH(known, libraries)
        if (is_same_version(&(*known)->status, &status) && (!(*known)->is_writable || has_same_bytes(*known)))
            return *known;

    struct contents file = map_file(fd);
    if (!file.size) return NULL;
    struct library *library = allocate(sizeof *library);
    *library =
        (struct library){fd, status, digest_of(file), NULL, !(system.f_flag & ST_RDONLY), is_named(fd, "libjvm.so")};
    library->scan = known_scan(library);
    library->watched = note_code_file(PATH("/proc/self/fd/%d", fd));
    unmap_file(file);
    if (file.size < LARGE_FILE) scan_library(library);
    APPEND(libraries, library);
    return library;
}

/* Takes over the descriptor. Returns NULL unless it is that of a regular file. */
struct library *library_for(int fd) {
    uint64_t started = now_us(), earlier_us = scanning_us;
    if (!first_use_us) first_use_us = started;
    struct library *library = find_or_add(fd);
    scanning_us = earlier_us + now_us() - started; /* The digest counts as a part of the scan. */
    if (!library || library->fd != fd) close(fd);
    return library;
}
