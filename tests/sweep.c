/* Runs each instruction form that sweeping.py has listed in FORMS, first as static code and then from a copy.
 *
 * It prints a line for each of the two ways, with a letter for each form: `r` if it ran, `i` if it raised SIGILL
 * at its first byte, and `f` if it faulted in any other way. There is no C library, since some forms move the
 * thread pointer.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

enum { SLOT = 32, SCRATCH = 1 << 14, HAS_RESTORER = 0x04000000 };

#define FORM(bytes) ".balign 32\n .cfi_startproc\n .byte " bytes "\n ret\n .cfi_endproc\n"
__asm__(".text\n .balign 32\n forms:\n" FORMS ".balign 32\n forms_end:\n"
        "give_up: .cfi_startproc\n ret\n .cfi_endproc\n"
        "leave_handler: .cfi_startproc\n mov $15, %eax\n syscall\n hlt\n .cfi_endproc\n");
extern const char forms[], forms_end[], give_up[], leave_handler[];

static const char *volatile current;
static volatile char outcome;

static long call(long number, long a, long b, long c, long d) {
    __asm__ volatile("mov %4, %%r10\n mov $-1, %%r8\n xor %%r9d, %%r9d\n syscall"
                     : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(d) : "rcx", "r8", "r9", "r10", "r11", "memory");
    return number;
}

static void on_fault(int signal, siginfo_t *info, ucontext_t *context) {
    greg_t *place = &context->uc_mcontext.gregs[REG_RIP];
    outcome = signal == SIGILL && *place == (greg_t)current && info->si_addr == current ? 'i' : 'f';
    *place = (greg_t)give_up;
}

static void run_all(const char *code) {
    static const int DEFAULT_MXCSR = 0x1f80;
    static _Alignas(64) volatile char scratch[SCRATCH];
    static char line[1 << 14];
    long count = (forms_end - forms) / SLOT;
    for (long i = 0; i < count; i++) {
        current = code + i * SLOT;
        outcome = 'r';
        /* The last form may have stored to the operand, or unmasked the exceptions of floating point. */
        for (int at = 0; at < 64; at++) scratch[at] = 0;
        __asm__ volatile("ldmxcsr %0" :: "m"(DEFAULT_MXCSR));
        __asm__ volatile("mov %0, %%rdi\n mov %0, %%rsi\n xor %%eax, %%eax\n xor %%ecx, %%ecx\n xor %%edx, %%edx\n"
                         "sub $128, %%rsp\n call *%1\n add $128, %%rsp"
                         :: "r"(scratch), "r"(current) : "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "cc", "memory");
        line[i] = outcome;
    }
    line[count] = '\n';
    call(SYS_write, 1, (long)line, count + 1, 0);
}

__attribute__((force_align_arg_pointer)) void _start(void) {
    const long action[] = {(long)on_fault, SA_SIGINFO | HAS_RESTORER, (long)leave_handler, 0};
    for (int signal = SIGILL; signal <= SIGSEGV; signal++) call(SYS_rt_sigaction, signal, (long)action, 0, 8);
    run_all(forms);

    long size = forms_end - forms, everything = PROT_READ | PROT_WRITE | PROT_EXEC;
    volatile char *copy = (char *)call(SYS_mmap, 0, size, everything, MAP_PRIVATE | MAP_ANONYMOUS);
    for (long i = 0; i < size; i++) copy[i] = SLOTS[i];
    run_all((const char *)copy);
    call(SYS_exit_group, 0, 0, 0, 0);
}
