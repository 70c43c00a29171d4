/* Programs that hide an instruction, or look at the machine, in the ways that a mask could miss.
 * The first argument names one. Those that run AVX then print "AVX ran". */
#define _GNU_SOURCE
#include <cpuid.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define RWX (RW | PROT_EXEC)
#define VPXOR ".byte 0xc5, 0xf9, 0xef, 0xc0\n"
/* Each piece has a page to itself, so that one that is guarded does not shelter the next. */
#define PIECE(name, code) \
    void name(void); \
    __asm__(".pushsection .text\n.p2align 12, 0xcc\n" #name ":\n" code "\n.p2align 12, 0xcc\n.popsection")
#define DESCRIBED(code) ".cfi_startproc\n" code "\n.cfi_endproc"
/* The start of a ten-byte MOV, which swallows the instruction after it if it is taken for code. */
#define DECOY ".byte 0x48, 0xb8\n"

static const unsigned char AVX[] = {0xc5, 0xf9, 0xef, 0xc0, 0xc3}, HARMLESS[] = {0x90, 0x90, 0x90, 0x90, 0xc3};

PIECE(plain, DESCRIBED(VPXOR "ret"));
PIECE(undescribed, VPXOR "ret");
PIECE(behind_data, DESCRIBED("jmp 1f\n" DECOY "1:" VPXOR "nop; nop; nop; nop; ret"));
PIECE(computed, DESCRIBED("lea 1f(%rip), %rax; add $2, %rax; jmp *%rax\n1:" DECOY VPXOR "nop; nop; nop; nop; ret"));
PIECE(overlapping, DESCRIBED("test %rsp, %rsp; jnz 1f+2\n1:" DECOY VPXOR "nop; nop; nop; nop; ret"));
PIECE(unnamed, DESCRIBED("ret") "\n" DECOY VPXOR "ret");
/* Each of these returns the address of bytes that would be patched if they were taken for code. */
#define TABLE VPXOR ".byte 0x0f, 0xa2, 0xf3, 0x0f, 0xbd, 0xc0\n"
PIECE(table_after, DESCRIBED("lea 1f(%rip), %rax; ret") "\n1:" TABLE);
PIECE(table_inside, DESCRIBED("lea 1f(%rip), %rax; jmp 2f\n1:" TABLE "2: ret"));
PIECE(table_after_branch, DESCRIBED("lea 1f(%rip), %rax; test %rsp, %rsp; jnz 2f\n1:" TABLE "2: ret"));
PIECE(table_after_call, DESCRIBED("call 1f\n" TABLE "1: pop %rax; ret"));
/* Adds 3 for each round, through direct and indirect calls, LOOP and a RIP-relative load. */
PIECE(busy_loop, "mov %rdi, %rcx; xor %eax, %eax; lea 3f(%rip), %rdx; push %rdx; call *(%rsp); pop %rdx\n"
                 "1: call 2f; loop 1b; ret\n2: add 4f(%rip), %rax\n3: ret\n4: .quad 3\n" TABLE);

/* Returns 1 if its registers, its carry flag and its red zone outlast each kind of indirect branch. */
PIECE(keeps_state, "mov $5, %eax; mov $6, %ecx; movq $7, -128(%rsp); lea 1f(%rip), %r9; mov %r9, -8(%rsp); stc\n"
                   "jmp *-8(%rsp)\n1: mov -128(%rsp), %rdx; lea 2f(%rip), %r11; push %rax; push %rax; call *%r11\n"
                   "adc %ecx, %eax; add %edx, %eax; cmp $19, %eax; sete %al; ret\n2: ret $16\n" TABLE);
PIECE(calls_through_null, "xor %eax, %eax; mov $6, %ecx; mov %rsp, %rdx; call *8(%rax)\n" TABLE);
/* Returns 1 if its RIP-relative operands work, whichever registers it names. It can be copied anywhere. */
PIECE(uses_operands, "push %rbp; mov $1, %ebp; mov $2, %esi; mov $3, %edi; add 2f(%rip), %rbp; add 2f(%rip), %rsi\n"
                     ".byte 0x49, 0x03, 0x3d\n.long 2f - . - 4\nmovq 2f(%rip), %xmm5; movq %xmm5, %rax\n"
                     "lea 1f(%rip), %rdx; add %rbp, %rax; add %rsi, %rax; add %rdi, %rax; pop %rbp; jmp *%rdx\n"
                     "1: cmp $46, %rax; sete %al; ret\n2: .quad 10\n" TABLE);
PIECE(reads_gs, "mov %gs:0, %rax; ret\n" TABLE);

static void call(const void *code) { ((void (*)(void))code)(); }

static unsigned char *page_with(const void *code, size_t size, int protection) {
    return memcpy(mmap(NULL, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), code, size);
}

static void no_unwind_entry(void) { call(undescribed); }
static void never_named(void) { call((const char *)unnamed + 3); }
static void generated(void) { call(page_with(AVX, sizeof AVX, RWX)); }

static void made_executable(void) {
    unsigned char *page = page_with(HARMLESS, sizeof HARMLESS, RW);
    mprotect(page, 4096, RX);
    call(page);
    mprotect(page, 4096, RW);
    memcpy(page, AVX, sizeof AVX);
    mprotect(page, 4096, RX);
    call(page);
}

static void rewritten(void) {
    unsigned char *page = page_with(HARMLESS, sizeof HARMLESS, RWX);
    call(page);
    call(memcpy(page, AVX, sizeof AVX));
}

static void rewrites_itself(void) { /* It stores VPXOR over the four NOPs that follow the store. */
    static const unsigned char code[] = {0xc7, 5,    2, 0,    0,    0,    0xc5, 0xf9, 0xef,
                                         0xc0, 0xeb, 0, 0x90, 0x90, 0x90, 0x90, 0xc3};
    call(page_with(code, sizeof code, RWX));
}

static int file_with(const void *bytes, size_t size) {
    int fd = syscall(SYS_memfd_create, "code", 0);
    if (write(fd, bytes, size) != size) abort();
    return fd;
}

static void mapped_shared(void) {
    int fd = file_with(AVX, sizeof AVX);
    call(mmap(NULL, 4096, RX, MAP_SHARED, fd, 0));
}

static void mapped_file(void) { call(mmap(NULL, 4096, RX, MAP_PRIVATE, file_with(AVX, sizeof AVX), 0)); }

static void patches_its_text(void) {
    mprotect(table_after, 4096, RWX);
    memcpy(table_after, AVX, sizeof AVX);
    mprotect(table_after, 4096, RX);
    call(table_after);
}

static unsigned char *far_page_with(const void *code, size_t size) {
    const size_t half = 3UL << 30;
    char *reserved = mmap(NULL, 2 * half, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    mprotect(reserved + half, 4096, RWX);
    return memcpy(reserved + half, code, size);
}

static void far_from_free_memory(void) { call(far_page_with(AVX, sizeof AVX)); }

static void *run_generated(void *unused) {
    generated();
    return NULL;
}

static void in_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, run_generated, NULL);
    pthread_join(thread, NULL);
}

static volatile int stage;

static void *run_until_told(void *page) {
    ((void (*)(volatile int *))page)(&stage);
    return NULL;
}

static void rewritten_by_thread(void) { /* The loop sets the stage to 1, and runs a NOP until it is 2. */
    static const unsigned char code[] = {0xff, 0x07, 0x66, 0x90, 0x0f, 0x1f, 0x40, 0, 0x83, 0x3f, 2, 0x75, 0xf7, 0xc3};
    unsigned char *page = page_with(code, sizeof code, RWX);
    pthread_t thread;
    pthread_create(&thread, NULL, run_until_told, page);
    while (!stage) usleep(1000);
    *(volatile uint32_t *)(page + 4) = 0xc0eff9c5;
    usleep(500000);
    stage = 2;
    pthread_join(thread, NULL);
}

static void after_fork(void) {
    unsigned char *page = page_with(HARMLESS, sizeof HARMLESS, RWX);
    int status;
    call(page);
    if (!fork()) {
        call(memcpy(page, AVX, sizeof AVX));
        _exit(0);
    }
    wait(&status);
    if (status) exit(1);
}

static void loaded(void) { call(dlsym(dlopen("./library.so", RTLD_LAZY), "use_avx")); }

static void ignores_sigill(void) {
    signal(SIGILL, SIG_IGN);
    signal(SIGTRAP, SIG_IGN);
    signal(SIGSEGV, SIG_IGN);
    generated();
}

static long ask(const void *code) { return ((long (*)(void))code)(); }

/* Enters guarded code so often that the mask goes on to translate all of the program. */
static void call_often(const void *code) {
    for (int i = 0; i < 25000; i++) call(code);
}

static void after_many_entries(void) {
    call_often(keeps_state);
    plain();
}

static void rewritten_after_many_entries(void) {
    unsigned char *page = page_with(HARMLESS, sizeof HARMLESS, RWX);
    call_often(page);
    call(memcpy(page, AVX, sizeof AVX));
}

static void replaced_after_many_entries(void) {
    unsigned char *page = page_with(HARMLESS, sizeof HARMLESS, RWX);
    call_often(page);
    call(mmap(page, 4096, RX, MAP_PRIVATE | MAP_FIXED, file_with(AVX, sizeof AVX), 0));
}

/* Returns code that can also be written, at `*alias`. It is mapped as data first, as some JIT compilers do. */
static void *mapped_twice(const void *code, size_t size, unsigned char **alias) {
    int fd = file_with(code, size);
    void *page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0);
    *alias = mmap(NULL, 4096, RW, MAP_SHARED, fd, 0);
    mprotect(page, 4096, RX);
    return page;
}

static void rewritten_through_alias(void) { /* The change lies behind a branch. */
    static const unsigned char code[] = {0x31, 0xc0, 0x74, 1, 0xcc, 0x90, 0x90, 0x90, 0x90, 0xc3};
    unsigned char *alias, *page = mapped_twice(code, sizeof code, &alias);
    call_often(page);
    memcpy(alias + 5, AVX, sizeof AVX);
    call(page);
}

static void rewritten_after_many_stores(void) {
    volatile unsigned char *page = page_with(HARMLESS, sizeof HARMLESS, RWX);
    for (int i = 0; i < 100000; i++) {
        page[2048]++;
        call((void *)page);
    }
    call(memcpy((void *)page, AVX, sizeof AVX));
}

static void changes_its_code_too_often(void) {
    static const unsigned char code[] = {0xb8, 0, 0, 0, 0, 0xc3};
    unsigned char *page = page_with(code, sizeof code, RWX);
    for (int i = 0; i < 100000; i++) call(memcpy(page + 1, &i, sizeof i) - 1);
    plain();
}

static void forbids_the_masks_calls(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter});
    generated();
}

static void discards_its_text(void) {
    madvise(plain, 4096, MADV_DONTNEED);
    plain();
}

static void writes_through_proc(void) {
    if (pwrite(open("/proc/self/mem", O_RDWR), AVX, sizeof AVX, (off_t)table_after) != sizeof AVX) plain();
    call(table_after);
}

static void print_tables(void) {
    void (*const pieces[])(void) = {table_after, table_inside, table_after_branch, table_after_call};
    for (int i = 0; i < 4; i++) {
        for (int at = 0; at < 10; at++) printf("%02x", ((unsigned char *(*)(void))pieces[i])()[at]);
        puts("");
    }
}

static void skip_instruction(int number, siginfo_t *info, void *context) {
    greg_t *rip = ((ucontext_t *)context)->uc_mcontext.gregs + REG_RIP;
    printf("%d %d %x\n", number, *rip == (greg_t)info->si_addr, *(uint32_t *)*rip);
    *rip += 4;
}

static void print_traps(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = skip_instruction, .sa_flags = SA_SIGINFO}, NULL);
    plain();
    plain();
    undescribed();
    generated();
}

static sigjmp_buf after_the_fault;

static void leave(int number) { siglongjmp(after_the_fault, 1); }

static void print_handled_fault(void) { /* The mask's own faults come while every signal is blocked. */
    sigset_t all, before, during;
    unsigned r[4];
    signal(SIGSEGV, leave);
    signal(SIGTRAP, leave);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    call(page_with(HARMLESS, sizeof HARMLESS, RWX));
    __cpuid(0, r[0], r[1], r[2], r[3]);
    sigprocmask(SIG_SETMASK, &before, &during);
    printf("%d %d %d ", sigismember(&during, SIGSEGV), sigismember(&during, SIGTRAP),
           signal(SIGTRAP, SIG_DFL) == leave);
    unsigned char *page = page_with(HARMLESS, sizeof HARMLESS, RWX);
    if (sigsetjmp(after_the_fault, 1)) {
        puts("handled");
        return;
    }
    call(page);
    mprotect(page, 4096, RW);
    call(page);
}

static void print_null_call(void) { /* A direct call of address 0, as of a weak function that is missing. */
    unsigned char *page = mmap(NULL, 4096, RWX, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    struct __attribute__((packed)) { uint8_t call; int32_t distance; uint8_t ret; } code = {0xe8, 0, 0xc3};
    code.distance = -(intptr_t)(page + offsetof(__typeof__(code), ret));
    signal(SIGSEGV, leave);
    if (sigsetjmp(after_the_fault, 1))
        puts("faulted");
    else
        call(memcpy(page, &code, sizeof code));
}

static void *count(void *rounds) { return (void *)((long (*)(long))busy_loop)((long)rounds); }

static void print_sums(void) {
    pthread_t threads[4];
    for (long i = 0; i < 4; i++) pthread_create(threads + i, NULL, count, (void *)(1000000 + i));
    for (long i = 0, sum; i < 4; i++) {
        pthread_join(threads[i], (void **)&sum);
        printf("%ld\n", sum);
    }
}

static volatile int interruptions, strange_places;
static void *interrupted_code;

static void look_at_place(int number, siginfo_t *info, void *context) {
    Dl_info file;
    greg_t place = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    strange_places += !dladdr((void *)place, &file) && (place & -4096) != (greg_t)interrupted_code;
    interruptions++;
    call(keeps_state);
}

static void interrupt_often(void *code) { /* A signal may come at any step of a translation. */
    long wrong = 0;
    interrupted_code = code;
    call_often(keeps_state);
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = look_at_place, .sa_flags = SA_SIGINFO}, NULL);
    while (interruptions < 1000) {
        int before = interruptions;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300}, NULL);
        while (interruptions == before) wrong += ask(code) != 1;
    }
    printf("%ld wrong, %d strange\n", wrong, strange_places);
}

static void print_interrupted(void) { interrupt_often(keeps_state); }
static void print_interrupted_far(void) { interrupt_often(far_page_with(uses_operands, 256)); }
static void print_interrupted_shared(void) { interrupt_often(mapped_twice(keeps_state, 256, &(unsigned char *){0})); }

static void print_new_answers(void) { /* Each byte of the number that the code returns is changed in turn. */
    static const unsigned char code[] = {0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xc3};
    unsigned char *alias, *page = mapped_twice(code, sizeof code, &alias);
    call_often(page);
    for (int i = 0; i < 8; i++) {
        alias[2 + i] = i + 1;
        printf("%d", (int)(ask(page) >> 8 * i));
    }
    puts("");
}

static void print_registers(int number, siginfo_t *info, void *context) {
    greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
    printf("%p %lld %lld %lld %lld\n", info->si_addr, regs[REG_RIP] - (greg_t)calls_through_null, regs[REG_RAX],
           regs[REG_RCX], regs[REG_RSP] - regs[REG_RDX]);
    exit(0);
}

static void print_fault_in_branch(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = print_registers, .sa_flags = SA_SIGINFO}, NULL);
    calls_through_null();
}

static void *count_right_answers(void *unused) {
    long right = 0;
    for (int i = 0; i < 1000000; i++) right += ask(keeps_state);
    return (void *)right;
}

static void print_offspring(void) { /* Each is born inside a translation. */
    pthread_t threads[3];
    int status;
    call_often(keeps_state);
    if (!fork()) _exit(count_right_answers(NULL) == (void *)1000000);
    wait(&status);
    printf("%d %d", WEXITSTATUS(status), WEXITSTATUS(system("exit 2")));
    for (int i = 0; i < 3; i++) pthread_create(threads + i, NULL, count_right_answers, NULL);
    for (long i = 0, right; i < 3; i++) {
        pthread_join(threads[i], (void **)&right);
        printf(" %ld", right);
    }
    puts("");
}

static void print_own_gs(void) {
    static long words[2] = {41, 42};
    call_often(keeps_state);
    syscall(SYS_arch_prctl, 0x1001, words);
    long first = ask(reads_gs), state = ask(keeps_state);
    printf("%ld %ld %ld %ld\n", first, state, words[0], words[1]);
}

static __thread sigjmp_buf after_own_fault;

static void recover(int number) {
    call(keeps_state);
    siglongjmp(after_own_fault, 1);
}

static void *fault_often(void *unused) {
    for (volatile int i = 0; i < 300; i++)
        if (!sigsetjmp(after_own_fault, 1)) *(volatile int *)unused = 0;
    return NULL;
}

static void print_recoveries(void) { /* As in Go, each handler runs with all signals blocked. */
    struct sigaction action = {.sa_handler = recover};
    pthread_t threads[4];
    sigfillset(&action.sa_mask);
    sigaction(SIGSEGV, &action, NULL);
    for (int i = 0; i < 4; i++) pthread_create(threads + i, NULL, fault_often, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    puts("recovered");
}

static void *fault_while_blocked(void *null) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    return fault_often(null);
}

static void crashes_despite_its_handler(void) {
    pthread_t thread;
    signal(SIGSEGV, recover);
    call(keeps_state);
    pthread_create(&thread, NULL, fault_while_blocked, NULL);
    pthread_join(thread, NULL);
}

static void overflows_its_stack(void) {
    signal(SIGSEGV, recover);
    call_often(keeps_state);
    __asm__ volatile("1: call 1b");
}

static void print_vdso(void) { printf("%d\n", getauxval(AT_SYSINFO_EHDR) != 0); }

static void print_machine(void) {
    static const unsigned char code[] = {0x53, 0xb8, 1, 0, 0, 0, 0x0f, 0xa2, 0x89, 0xc8, 0x5b, 0xc3};
    unsigned r[4], state = 0, unused, zeros;
    __cpuid(1, r[0], r[1], r[2], r[3]);
    if (r[2] & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(state), "=d"(unused) : "c"(0));
    __asm__ volatile("lzcnt %1, %0" : "=r"(zeros) : "r"(16));
    printf("cpuid %x generated %x xgetbv %x hwcap2 %lx lzcnt %u\n", r[2],
           ((unsigned (*)(void))page_with(code, sizeof code, RWX))(), state, getauxval(AT_HWCAP2), zeros);
}

int main(int argc, char **argv) {
#define CASE(name) {#name, name}
    static const struct { const char *name; void (*run)(void); } cases[] = {
        CASE(plain), CASE(no_unwind_entry), CASE(behind_data), CASE(computed), CASE(overlapping), CASE(never_named),
        CASE(generated), CASE(made_executable), CASE(rewritten), CASE(rewrites_itself), CASE(mapped_shared),
        CASE(mapped_file), CASE(patches_its_text), CASE(in_thread), CASE(after_fork), CASE(loaded),
        CASE(ignores_sigill), CASE(rewritten_by_thread), CASE(discards_its_text), CASE(writes_through_proc),
        CASE(far_from_free_memory), CASE(after_many_entries), CASE(rewritten_after_many_entries),
        CASE(replaced_after_many_entries), CASE(rewritten_through_alias), CASE(rewritten_after_many_stores),
        CASE(changes_its_code_too_often),
        CASE(forbids_the_masks_calls), CASE(crashes_despite_its_handler), CASE(overflows_its_stack),
        CASE(print_tables), CASE(print_traps), CASE(print_handled_fault), CASE(print_sums), CASE(print_machine),
        CASE(print_null_call), CASE(print_interrupted), CASE(print_fault_in_branch), CASE(print_offspring),
        CASE(print_own_gs), CASE(print_recoveries), CASE(print_vdso), CASE(print_interrupted_far),
        CASE(print_interrupted_shared), CASE(print_new_answers),
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (!strcmp(argv[1], cases[i].name)) {
            cases[i].run();
            return strncmp(argv[1], "print", 5) && puts("AVX ran") < 0;
        }
    return 2;
}
