/* A small program with what a scan looks for: a jump table, labels as values, a landing pad, a constructor,
 * and instructions that the model lacks, answers or weakens. It is compiled to make seeds, and never run.
 * It also has Go's table for one function, in the newest layout or the oldest: a real Go program is too large. */
#include <stdint.h>
#include <stdio.h>

extern char go_start[], go_end[];
__asm__(".text; .hidden go_start, go_end; go_start: ret; vpxor %xmm0, %xmm0, %xmm0; ret; go_end:");

#define IN_GO_DATA __attribute__((used, section(".noptrdata")))
#define ADDRESS(of) ((uintptr_t)(of))
#ifdef __PIC__
IN_GO_DATA static struct {
    uint64_t header[2];
    uint32_t index[3], record[9], files[1];
    char values[8], name[16], file[16];
} table = {{0x08010000fffffff1, 1}, {0, 12, 6}, {[4] = 1, 1}, {0}, {0, 2, 6}, "runtime.main", "runtime/proc.go"};
IN_GO_DATA static uintptr_t module[] = {
    ADDRESS(&table), ADDRESS(table.name), [4] = ADDRESS(table.files), [7] = ADDRESS(table.file),
    [10] = ADDRESS(table.values), [13] = ADDRESS(table.index), 48, [16] = ADDRESS(table.index), 2,
    [20] = ADDRESS(go_start), ADDRESS(go_end), ADDRESS(go_start),
};
#else
IN_GO_DATA static struct {
    uint64_t header[2], index[3];
    uint32_t record[7], files[1];
    char values[8], name[16], file[16];
} table = {{0x08010000fffffffb, 1}, {ADDRESS(go_start), 40, ADDRESS(go_end)}, {[2] = 80, [5] = 72, 72}, {96},
           {2, 6}, "runtime.main", "runtime/proc.go"};
IN_GO_DATA static uintptr_t module[] = {
    ADDRESS(&table), sizeof table, [3] = ADDRESS(table.index), 2, [6] = ADDRESS(table.files),
    [10] = ADDRESS(go_start), ADDRESS(go_end), ADDRESS(go_start),
};
#endif

static void clean(int *value) { printf("%d\n", *value); }

__attribute__((constructor)) static void begin(void) { __asm__ volatile("cpuid" ::: "rax", "rbx", "rcx", "rdx"); }

int main(int argc, char **argv) {
    static void *labels[] = {&&first, &&second, &&third, &&fourth};
    __attribute__((cleanup(clean))) int value = argc;
    switch (argc) {
    case 0: value += puts(argv[0]); break;
    case 1: __asm__ volatile("vpxor %xmm0, %xmm0, %xmm0"); break;
    case 2: __asm__ volatile("lzcnt %0, %0" : "+r"(value)); break;
    case 3: __asm__ volatile("1: loop 1b" ::: "rcx"); break;
    case 4: value = ((int (*)(void))argv[1])(); break;
    case 5: value = getchar(); break;
    }
    goto *labels[value & 3];
first: value += getchar();
second: value *= getchar();
third: value -= getchar();
fourth: return value;
}
