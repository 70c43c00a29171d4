/* Puts a program that the kernel has just loaded under the native mask, before its first instruction. */
#include "native.h"

#include <linux/prctl.h>
#include <sys/personality.h>
#include <sys/resource.h>

enum { MAX_AUXV = 48, HWCAP2_FSGSBASE = 2, SCRATCH = 512, MAX_STACK = 64 << 20 };
static const uint8_t SYSCALL[2] = {0x0f, 0x05};
static const char OUT_OF_REACH[] = "its memory is out of reach";

/* Makes the page through which system calls are injected. The entry point serves for that one call. */
static bool make_gate(struct thread *thread, uint64_t entry) {
    struct space *space = thread->space;
    uint8_t original[sizeof SYSCALL];
    if (!read_at(space->memory, entry, original, sizeof original) ||
        !write_memory(thread->tid, entry, SYSCALL, sizeof SYSCALL))
        return false;
    space->gate = entry;
    space->gate = map_own_memory(thread, 0, PAGE, PROT_READ | PROT_EXEC, 0, -1);
    return write_memory(thread->tid, entry, original, sizeof original) &&
           write_memory(thread->tid, space->gate, SYSCALL, sizeof SYSCALL);
}

/* The program's own file may have no name any more, but /proc/PID/exe still leads to it. */
static struct library *library_named(pid_t pid, const char *name) {
    char *link = PATH("/proc/%d/exe", pid), program[PATH_MAX] = "";
    if (readlink(link, program, sizeof program - 1) < 0 || name[0] != '/') return NULL;
    return library_for(open_file(strcmp(name, program) ? name : link));
}

/* An executable stack is guarded as far down as it can grow. */
static uint64_t stack_bottom(pid_t pid, uint64_t top) {
    struct rlimit limit = {MAX_STACK};
    prlimit(pid, RLIMIT_STACK, NULL, &limit);
    return top - page_end(limit.rlim_cur < MAX_STACK ? limit.rlim_cur : MAX_STACK);
}

static const char *take_over_mappings(struct thread *thread) {
    char line[PATH_MAX + 128], name[PATH_MAX], access[5];
    LIST(struct region) mappings = {0};
    const char *problem = NULL;
    FILE *maps = fopen(PATH("/proc/%d/maps", thread->tid), "re");
    if (!maps) return OUT_OF_REACH;
    for (struct region m = {0}; fgets(line, sizeof line, maps); m = (struct region){0}) {
        name[0] = 0;
        sscanf(line, "%lx-%lx %4s %lx %*s %*s %4095[^\n]", &m.start, &m.end, access, &m.offset, name);
        if (!strcmp(name, "[vdso]"))
            set_region(thread->space, (struct region){m.start, m.end, VDSO, PROT_READ | PROT_EXEC});
        /* The kernel emulates calls to [vsyscall]. */
        if (access[2] != 'x' || region_at(thread->space, m.start) || !strcmp(name, "[vsyscall]")) continue;
        m.protection = PROT_READ | PROT_EXEC | (access[1] == 'w' ? PROT_WRITE : 0);
        m.library = m.protection & PROT_WRITE ? NULL : library_named(thread->tid, name);
        if (!protect(thread, m.start, m.end, guarded_protection(m.protection))) problem = OUT_OF_REACH;
        if (!strcmp(name, "[stack]")) m.start = stack_bottom(thread->tid, m.end);
        APPEND(mappings, m);
    }
    fclose(maps);
    EACH(mapping, mappings) problem = problem ? problem : admit_mapping(thread, *mapping);
    free(mappings.items);
    return problem;
}

/* Replaces the copy that /proc/PID/auxv shows. The call takes the whole memory layout, which stays as it is. */
static void publish_auxiliary_vector(struct thread *thread, uint64_t address, size_t size, uint64_t scratch) {
    enum { CODE = 26, STACK = 28, DATA = 45, BRK = 47, ARGUMENTS = 48, ENVIRONMENT = 50 };
    uint64_t field[STAT_FIELDS];
    read_process_stat(thread->tid, field);
    struct prctl_mm_map layout = {
        field[CODE], field[CODE + 1], field[DATA], field[DATA + 1], field[BRK], field[BRK], field[STACK],
        field[ARGUMENTS], field[ARGUMENTS + 1], field[ENVIRONMENT], field[ENVIRONMENT + 1], (void *)address, size, -1,
    };
    if (write_memory(thread->tid, scratch, &layout, sizeof layout))
        inject(thread, SYS_prctl, PR_SET_MM, PR_SET_MM_MAP, scratch, sizeof layout);
}

/* Gives the model's capabilities. */
static bool edit_auxiliary_vector(struct thread *thread, uint64_t stack) {
    const struct space *space = thread->space;
    uint64_t word, entry[2] = {AT_IGNORE}, vector[MAX_AUXV][2];
    if (!read_at(space->memory, stack, &word, 8)) return false;
    uint64_t start = stack + 8 * (word + 2);
    for (word = 1; word; start += 8) /* Skip the environment. */
        if (!read_at(space->memory, start, &word, 8)) return false;

    size_t count = 0;
    uint32_t basic[4], extended[4], highest[4];
    model_cpuid(0, 0, highest);
    model_cpuid(1, 0, basic);
    model_cpuid(7, 0, extended);
    for (uint64_t at = start; entry[0] != AT_NULL; at += sizeof entry) {
        if (count == MAX_AUXV || !read_at(space->memory, at, entry, sizeof entry)) return false;
        if (entry[0] == AT_HWCAP) entry[1] = basic[3];
        if (entry[0] == AT_HWCAP2) entry[1] &= highest[0] >= 7 && extended[1] & 1 ? HWCAP2_FSGSBASE : 0;
        memcpy(vector[count++], entry, sizeof entry);
    }
    if (!write_memory(thread->tid, start, vector, count * sizeof entry)) return false;
    publish_auxiliary_vector(thread, start, count * sizeof entry, stack - SCRATCH);
    return true;
}

const char *mask_new_program(struct thread *thread) {
    struct user_regs_struct regs;
    if (ptrace(PTRACE_GETREGS, thread->tid, 0, &regs)) return "its registers are out of reach";
    if (regs.cs != CODE_SEGMENT_64) return "it is a 32-bit program";
    if (thread->space->memory < 0) return "it is not readable";
    if (process_field(thread->tid, "personality", "%lx", READ_IMPLIES_EXEC) & READ_IMPLIES_EXEC)
        return "all of its readable memory is executable";
    if (!make_gate(thread, regs.rip) || !edit_auxiliary_vector(thread, regs.rsp)) return OUT_OF_REACH;
    return take_over_mappings(thread);
}
