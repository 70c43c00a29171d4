/* The one exception to checking generated code: HotSpot's code cache.
 *
 * HotSpot asks for the CPU's features from a stub in its code cache, and compiles only for what it is
 * told. The cache is guarded until that stub has run with the model's answers, and is executable after.
 */
#include "native.h"

enum { STACK_WORDS = 16, STUB_SIZE = 2 * PAGE };

/* Tells whether this call of mmap commits a part of the code cache: libjvm.so makes it, through libc. */
bool is_jvm_committing_code(const struct thread *thread, struct user_regs_struct regs) {
    const struct space *space = thread->space;
    const int flags = MAP_FIXED | MAP_ANONYMOUS | MAP_PRIVATE;
    uint64_t stack[STACK_WORDS];
    leave_copy(thread, &regs);
    const struct region *libc = region_at(space, regs.rip);
    if ((int)regs.rdx != (PROT_READ | PROT_WRITE | PROT_EXEC) || (regs.r10 & flags) != flags || !libc ||
        !read_at(space->memory, regs.rsp, stack, sizeof stack))
        return false;
    for (int i = 0; i < STACK_WORDS; i++) {
        const struct region *caller = region_at(space, stack[i]);
        if (caller && caller->library && caller->library != libc->library) return caller->library->is_jvm;
    }
    return false;
}

/* The stub calls nothing, so it has finished once the cache is entered before it or well after it. */
const char *trust_jvm_if_ready(struct thread *thread, uint64_t entry) {
    struct space *space = thread->space;
    if (!space->jvm_stub || entry - space->jvm_stub < STUB_SIZE) return NULL;
    space->trusts_jvm = true;
    EACH(region, space->regions) {
        if (!region->is_jvm_code || region->kind != GUARDED) continue;
        if (!protect(thread, region->start, region->end, region->protection))
            return "the JVM's code cache is out of reach";
        region->kind = TRUSTED;
        region->is_locked = false;
    }
    return NULL;
}
