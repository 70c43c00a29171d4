/* The probes: small programs that run first in a cell, and print what a program really meets there, a fact a
 * line. The harness holds those facts against the machine that was asked for, and that is the cell's proof.
 *
 * Each architecture has a CPU probe, of which quirk_probe.c is a part. system_probe.c stands alone, since it is
 * linked to the cell's own C library. The Arm probe has no libc, so system calls are made here.
 */
#ifdef __aarch64__
enum { UNLINKAT = 35, OPENAT = 56, CLOSE = 57, READ = 63, WRITE = 64, GETAFFINITY = 123, GETCPU = 168 };
enum { EXIT = 93, SIGACTION = 134, EXECVE = 221, MMAP = 222 };

static inline long call(long number, long a, long b, long c, long d, long e) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}
#else
enum { READ = 0, WRITE = 1, CLOSE = 3, MMAP = 9, EXECVE = 59, GETAFFINITY = 204, OPENAT = 257, UNLINKAT = 263 };
enum { GETCPU = 309 };

static inline long call(long number, long a, long b, long c, long d, long e) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
#endif

enum { HERE = -100 };

static inline void print(const char *text) {
    const volatile char *end = text;
    while (*end) end++;
    call(WRITE, 1, (long)text, end - text, 0, 0);
}

/* The subject is `folders`, `cores`, `pages` or `system-calls`. */
void probe_quirk(const char *subject, unsigned long page_size);
