/* Prints what a program meets under a quirk, as lines of `quirk FACT VALUE`, for the package `quirks` to read.
 * It is part of each CPU probe. */
#include "probes.h"

enum { CREATE = 0102, READABLE = 1, EXECUTABLE = 4, PRIVATE = 2, ANONYMOUS = 0x20 };
enum { PIDFD_OPEN = 434, CLONE3 = 435, CLOSE_RANGE = 436, OPENAT2 = 437, FACCESSAT2 = 439 };

#define PRINT(...) \
    for (const char *const *part = (const char *const[]){__VA_ARGS__, 0}; *part; part++) print(*part)

static void print_fact(const char *name, const char *subject, unsigned long value) {
    static char digits[24];
    char *first = digits + sizeof digits - 1;
    *--first = '\n';
    do *--first = '0' + value % 10;
    while (value /= 10);
    PRINT("quirk ", name, subject, " ", first);
}

static unsigned long error_of(long result) { return result < 0 && result > -4096 ? -result : 0; }

/* Prints the error numbers of writing a file, mapping it as code and running it. It is empty, so it never runs. */
static void try_folder(const char *folder, const char *file) {
    static const char *no_words[] = {"", 0};
    long fd = call(OPENAT, HERE, (long)file, CREATE, 0755, 0);
    print_fact("write:", folder, error_of(fd));
    if (fd < 0) return;
    call(CLOSE, fd, 0, 0, 0, 0); /* A file that is open for writing cannot be run. */
    fd = call(OPENAT, HERE, (long)file, 0, 0, 0);
    print_fact("map:", folder, error_of(call(MMAP, 0, 4096, READABLE | EXECUTABLE, PRIVATE, fd)));
    call(CLOSE, fd, 0, 0, 0, 0);
    print_fact("run:", folder, error_of(call(EXECVE, (long)file, (long)no_words, (long)(no_words + 1), 0, 0)));
    call(UNLINKAT, HERE, (long)file, 0, 0, 0);
}

static void try_folders(void) {
#define TRY(folder) try_folder(folder, folder "/.hwmatrix-probe")
    TRY("/tmp");
    TRY("/var/tmp");
    TRY("/dev/shm");
    TRY("/cell/home");
}

/* Prints each line of a file as a fact that is named after the file. */
static void print_file(const char *path) {
    static char text[1 << 14];
    long fd = call(OPENAT, HERE, (long)path, 0, 0, 0), size = 0;
    for (long got; (got = call(READ, fd, (long)text + size, sizeof text - 1 - size, 0, 0)) > 0;) size += got;
    for (long start = 0, end = 0; end < size; end++) {
        if (text[end] != '\n') continue;
        text[end] = 0;
        PRINT("quirk ", path, " ", text + start, "\n");
        start = end + 1;
    }
}

static void count_cores(void) {
    static unsigned long cores[128];
    static unsigned core = -1;
    unsigned long count = 0;
    call(GETAFFINITY, 0, sizeof cores, (long)cores, 0, 0);
    for (unsigned i = 0; i < 8 * sizeof cores; i++) count += cores[i / 64] >> i % 64 & 1;
    print_fact("affinity", "", count);
    call(GETCPU, (long)&core, 0, 0, 0, 0);
    print_fact("core", "", core);
    print_file("/sys/devices/system/cpu/online");
    print_file("/sys/devices/system/cpu/possible");
    print_file("/proc/cpuinfo");
    print_file("/proc/stat");
    print_file("/proc/self/status");
}

/* The lowest bit in any of several addresses is the alignment that they share. */
static void measure_pages(unsigned long announced) {
    unsigned long bits = 0;
    for (int i = 0; i < 8; i++) bits |= call(MMAP, 0, 1, READABLE, PRIVATE | ANONYMOUS, -1);
    print_fact("page-size", "", announced);
    print_fact("alignment", "", bits & -bits);
}

/* The arguments are wrong, so a kernel that has the call does nothing, and says so with another error. */
static void try_new_calls(void) {
    print_fact("pidfd_open", "", error_of(call(PIDFD_OPEN, -1, 0, 0, 0, 0)));
    print_fact("clone3", "", error_of(call(CLONE3, 0, 0, 0, 0, 0)));
    print_fact("close_range", "", error_of(call(CLOSE_RANGE, 1, 0, 0, 0, 0)));
    print_fact("openat2", "", error_of(call(OPENAT2, HERE, 0, 0, 0, 0)));
    print_fact("faccessat2", "", error_of(call(FACCESSAT2, HERE, 0, 0, 0, 0)));
}

void probe_quirk(const char *subject, unsigned long page_size) {
    if (*subject == 'f') try_folders();
    if (*subject == 'c') count_cores();
    if (*subject == 'p') measure_pages(page_size);
    if (*subject == 's') try_new_calls();
}
