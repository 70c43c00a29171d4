/* Puts a breakpoint on each mark that has yet to run, and takes it out when it has. */
#include "supervisor.h"

enum { CHUNK = 64 * PAGE };

bool needs_breakpoint(const struct watched *library, const struct mark *mark) {
    return mark->may_patch && !has_run(library, mark);
}

/* Where the native mask has patched an instruction, that stays as it is. */
static uint8_t due_byte(const struct watched *library, const struct mark *mark, uint8_t now) {
    if (!mark->may_patch || (now != mark->first_byte && now != BREAKPOINT)) return now;
    return has_run(library, mark) ? mark->first_byte : BREAKPOINT;
}

/* Brings up to date some marks that lie near each other. Other threads may be running there, so all other bytes are
 * written back as they were. Where Linux refuses that, each mark is written by itself. */
static void rewrite(pid_t tid, struct mapping mapping, struct mark_range marks) {
    static uint8_t code[CHUNK];
    uint64_t from = marks.items->offset, size = marks.items[marks.count - 1].offset + 1 - from;
    uint64_t address = mapping.start + from - mapping.offset;
    if (!read_memory(tid, address, code, size)) return;
    EACH(mark, marks) code[mark->offset - from] = due_byte(mapping.library, mark, code[mark->offset - from]);
    if (write_to_memory_file(tid, address, code, size)) return;
    EACH(mark, marks) write_memory(tid, address + mark->offset - from, code + mark->offset - from, 1);
}

/* A page that is written becomes the process's own copy, so those without a mark are left out. */
static void rewrite_all(pid_t tid, struct mapping mapping, struct mark_range marks) {
    for (const struct mark *first = marks.items, *end = first + marks.count, *next; first < end; first = next) {
        next = first + 1;
        if (!first->may_patch) continue;
        while (next < end && next->offset - first->offset < CHUNK && next->offset / PAGE <= next[-1].offset / PAGE + 1)
            next++;
        rewrite(tid, mapping, (struct mark_range){first, next - first});
    }
}

static struct mark_range marks_of(struct mapping mapping) {
    return marks_between(mapping.library, mapping.offset, mapping.offset + mapping.end - mapping.start);
}

void set_breakpoints(pid_t tid, struct mapping mapping) { rewrite_all(tid, mapping, marks_of(mapping)); }

/* Handles a thread that has stopped after a breakpoint, and points it at the real instruction. Returns false if the
 * breakpoint is not on a mark. Another thread may have taken it out meanwhile. */
bool take_breakpoint(pid_t tid, struct mapping mapping, struct user_regs_struct *regs) {
    uint64_t offset = regs->rip - 1 - mapping.start + mapping.offset;
    const struct mark *hit = mapping.library ? mark_at(mapping.library, offset) : NULL;
    if (!hit || !hit->may_patch) return false;
    note_mark(mapping.library, hit);
    struct mark_range all = marks_of(mapping);
    const struct mark *first = hit, *last = hit;
    while (first > all.items && first[-1].kernel == hit->kernel) first--;
    while (last + 1 < all.items + all.count && last[1].kernel == hit->kernel) last++;
    if (first == last)
        write_memory(tid, regs->rip - 1, &hit->first_byte, 1);
    else
        rewrite_all(tid, mapping, (struct mark_range){first, last + 1 - first});
    regs->rip--;
    return true;
}
