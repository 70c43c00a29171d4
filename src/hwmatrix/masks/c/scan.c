/* Decides for each page of an ELF file whether it may run in place.
 *
 * It may if each instruction on it that the model does not simply run can be patched, which takes the
 * certainty that it is an instruction and nothing else. Bytes that no control flow explains are decoded
 * at every offset. If any of them could be such an instruction, the page is left unchanged and is never
 * made executable: translate.c runs it, from the addresses at which it is really entered.
 */
#include "scan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct verdicts {
    struct analysis *analysis;
    uint8_t *guarded; /* One byte for each page of the file. */
    address_list patches;
};

static uint8_t shape_at(const struct analysis *analysis, uint32_t address) {
    if (analysis->shapes[address]) return analysis->shapes[address];
    struct instruction instruction = decode(analysis->image.bytes + address);
    return shape_of(&instruction);
}

/* Returns how many bytes from here on cannot be anything but filler or the linker's own tables. */
static uint32_t harmless_bytes(const struct analysis *analysis, uint32_t address) {
    if (!(analysis->facts[address] & IN_CODE))
        EACH(range, analysis->image.inert)
            if (range->start <= address && address < range->end) return range->end - address;
    struct instruction instruction = decode(analysis->image.bytes + address);
    return instruction.is_padding ? instruction.length : 0;
}

static bool may_patch(const struct analysis *analysis, uint32_t address, const struct function **function) {
    if (certainty_at(analysis, address) != CERTAIN) return false;
    if (!*function || address >= (*function)->end) *function = function_at(&analysis->image, address);
    return !(*function)->may_hold_data;
}

/* Tells whether an instruction of a function starts here that simply runs, and that no other one overlaps. */
static bool is_ordinary(const struct analysis *analysis, uint32_t address) {
    uint8_t shape = analysis->shapes[address];
    uint64_t later_facts;
    memcpy(&later_facts, analysis->facts + address + 1, sizeof later_facts);
    unsigned rest = (shape & SHAPE_LENGTH) - 1;
    if (certainty_at(analysis, address) != CERTAIN || shape >> SHAPE_ACTION_SHIFT & 7 || rest >= 8) return false;
    return !(later_facts & 0x0101010101010101 * CERTAINTY & ((1ULL << 8 * rest) - 1));
}

static void judge_segment(struct verdicts *verdicts, const Elf64_Phdr *segment) {
    const struct analysis *analysis = verdicts->analysis;
    const struct function *function = NULL;
    uint32_t to_offset = segment->p_offset - segment->p_vaddr, end = segment->p_vaddr + segment->p_filesz;
    uint32_t instruction_end = 0, harmless_end = 0;
    for (uint32_t address = segment->p_vaddr; address < end; address++) {
        if (address >= instruction_end) /* This is the fast way over nearly all code. */
            while (address + MAX_LENGTH < end && is_ordinary(analysis, address))
                address += analysis->shapes[address] & SHAPE_LENGTH;
        enum certainty certainty = certainty_at(analysis, address);
        if (!certainty && (address < instruction_end || address < harmless_end)) continue;
        uint8_t *guarded = verdicts->guarded + (address + to_offset) / PAGE;
        if (!certainty && *guarded) continue;
        if (!certainty && (harmless_end = address + harmless_bytes(analysis, address)) > address) continue;

        uint8_t shape = shape_at(analysis, address);
        enum action action = shape >> SHAPE_ACTION_SHIFT & 7;
        if (needs_patch(action)) {
            uint32_t place = address + (action == WEAKEN ? decode(analysis->image.bytes + address).repeat_at : 0);
            bool overlaps = address < instruction_end;
            for (uint32_t inner = address + 1; inner <= place; inner++)
                overlaps |= certainty_at(analysis, inner) != UNKNOWN;
            if (!overlaps && may_patch(analysis, address, &function))
                APPEND(verdicts->patches, (place + to_offset) << 2 | action);
            else
                *guarded = true;
        }
        if (certainty >= LIKELY && address + (shape & SHAPE_LENGTH) > instruction_end)
            instruction_end = address + (shape & SHAPE_LENGTH);
    }
}

/* Only pages with code are candidates. The loader may map others as executable, but nothing declares them so. */
static void admit_code_pages(struct verdicts *verdicts) {
    const struct image *image = &verdicts->analysis->image;
    EACH(segment, image->code_segments) EACH(range, image->code) {
        if (range->start < segment->p_vaddr || range->end > segment->p_vaddr + segment->p_filesz) continue;
        for (uint64_t address = page_of(range->start); address < range->end; address += PAGE)
            verdicts->guarded[(address - segment->p_vaddr + segment->p_offset) / PAGE] = false;
    }
}

static struct scan *pack(const struct verdicts *verdicts, uint32_t page_count) {
    struct scan *scan = allocate(sizeof *scan + 4 * verdicts->patches.count + page_count);
    scan->page_count = page_count;
    EACH(patch, verdicts->patches)
        if (!verdicts->guarded[patch_offset(*patch) / PAGE]) scan->patches[scan->patch_count++] = *patch;
    uint8_t *in_place = (uint8_t *)(scan->patches + scan->patch_count);
    for (uint32_t page = 0; page < page_count; page++) in_place[page] = !verdicts->guarded[page];
    return scan;
}

/* The patches come out in order, and each page gets one verdict, only if the segments are in order in the file. */
static bool segments_are_in_order(const struct image *image) {
    uint64_t end = 0;
    EACH(segment, image->code_segments) {
        if (page_of(segment->p_offset) < end) return false;
        end = page_end(segment->p_offset + segment->p_filesz);
    }
    return true;
}

struct scan *scan_file(int fd, struct contents file) {
    struct analysis analysis = {0};
    uint32_t page_count = page_end(file.size) / PAGE;
    struct verdicts verdicts = {&analysis, memset(allocate(page_count), true, page_count)};
    if (load_image(&analysis.image, fd, file) && segments_are_in_order(&analysis.image)) {
        size_t size = analysis.image.size;
        uint8_t *arrays =
            mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (arrays == MAP_FAILED) abort();
        madvise(arrays, 2 * size, MADV_HUGEPAGE);
        analysis.shapes = arrays, analysis.facts = arrays + size;
        find_instructions(&analysis);
        admit_code_pages(&verdicts);
        EACH(segment, analysis.image.code_segments) judge_segment(&verdicts, segment);
        munmap(arrays, 2 * size);
    }
    free_image(&analysis.image);
    struct scan *scan = pack(&verdicts, page_count);
    free(verdicts.guarded);
    free(verdicts.patches.items);
    return scan;
}
