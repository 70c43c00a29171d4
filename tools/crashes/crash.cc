// Each function ends the process in its own way. It is built as a library, and with -DMAIN as a program.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <stdexcept>
#include <thread>
#include <vector>

extern "C" {
void avx2() { asm volatile("vpaddd %ymm1, %ymm2, %ymm3"); }
void avx512() { asm volatile("vpaddb 64(%rsp), %zmm1, %zmm2"); }
void amx() { asm volatile("tilezero %tmm0"); }  // It traps unless the kernel was asked for AMX.
void trap() { __builtin_trap(); }
void check() { fputs("Fatal error: index 7 is out of range\n", stderr); __builtin_trap(); }
void assertion() { assert(sizeof(long) == 4); }
void null() { *(volatile int *)8 = 1; }
void give_up() { abort(); }
void free_twice() { void *block = malloc(24); free(block); free(block); }
void overflow() {
    void *first = malloc(2000), *second = malloc(2000);
    memset(first, 255, 2016);
    free(second);
}
void throw_in_thread() { std::thread([] { throw std::runtime_error("the queue is closed"); }).join(); }
void allocate() { std::vector<char> vast(1ull << 46); }
void refuse() {
    if (!__builtin_cpu_supports("avx2")) fputs("error: this CPU does not support AVX2\n", stderr), exit(1);
}
void Java_Crash_call(void *, void *, int which) { which == 0 ? avx2() : which == 1 ? avx512() : null(); }
}

#ifdef MAIN
int main(int, char **argv) { ((void (*)())dlsym(dlopen("./libcrash.so", RTLD_NOW), argv[1]))(); }
#endif
