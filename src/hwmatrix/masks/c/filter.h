/* Writes and installs seccomp filters. A filter says why it stopped a call in the event's message. */
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum reason { FOR_THE_MASK, OTHER_CONVENTION, FOR_A_QUIRK, FOR_THE_RECORD };

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define KEEP_BITS(bits) BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW RETURN(SECCOMP_RET_ALLOW)
#define STOP(why) RETURN(SECCOMP_RET_TRACE | (why))
#define IF(test, value, skip_if_not) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, skip_if_not)
#define UNLESS_64_BIT(action) LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0), action, LOAD(nr)
#define WATCH(why, call) IF(BPF_JEQ, SYS_##call, 1), STOP(why)
#define WATCH_IF(why, call, argument, test, value) \
    IF(BPF_JEQ, SYS_##call, 4), LOAD(args[argument]), IF(test, value, 1), STOP(why), LOAD(nr)
#define INSTALL(...)                                                                  \
    ({                                                                                \
        struct sock_filter filter[] = {__VA_ARGS__, ALLOW};                           \
        install_filter(&(struct sock_fprog){sizeof filter / sizeof *filter, filter}); \
    })

/* Without the flag, older kernels turn on a costly defence against speculation for the whole cell. */
static inline bool install_filter(const struct sock_fprog *program) {
    return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, program);
}
