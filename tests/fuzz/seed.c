/* A small program with what a scan looks for: a jump table, labels as values, a landing pad, a constructor,
 * and instructions that the model lacks, answers or weakens. It is compiled to make seeds, and never run. */
#include <stdio.h>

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
