/* Stands in for libFuzzer in the ordinary tests. It reads inputs from stdin, each after its size in four bytes.
 *
 * It prints the number of each input before it runs it. For the decoder it prints the instruction's fields too.
 */
#include "native/native.h"

#include <sys/time.h>

/* An input takes milliseconds. One that uses this much processor time has hung, and the timer ends the run. */
static const struct itimerval PATIENCE = {.it_value.tv_sec = 5};

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int main(int argc, char **argv) {
    LLVMFuzzerInitialize(&argc, &argv);
    bool decodes = !strcmp(getenv("FUZZ_TARGET"), "decode");
    for (uint32_t number = 0, size; fread(&size, sizeof size, 1, stdin); number++) {
        uint8_t *bytes = allocate(size);
        if (fread(bytes, 1, size, stdin) != size) return 2;
        printf("%u", number);
        fflush(stdout);
        setitimer(ITIMER_PROF, &PATIENCE, NULL);
        LLVMFuzzerTestOneInput(bytes, size);
        if (decodes && size >= DECODER_REACH) {
            struct instruction i = decode(bytes);
            printf(" %d %d %d %d %d %ld", i.length, i.action, i.flow, i.rip_relative, i.displacement, i.immediate);
        }
        puts("");
        free(bytes);
    }
    return 0;
}
