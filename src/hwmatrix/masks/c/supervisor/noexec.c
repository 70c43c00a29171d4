/* Mounts folders with noexec, which bubblewrap cannot do, and then starts a command with no capabilities.
 *
 *   noexec FOLDER... -- COMMAND...
 *
 * It needs CAP_SYS_ADMIN and CAP_SETPCAP within the sandbox's own user namespace. Each folder is a mount.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fail(const char *what) {
    fprintf(stderr, "no noexec mount: %s: %s\n", what, strerror(errno));
    return 125;
}

int main(int argc, char **argv) {
    /* Without root, bubblewrap leaves its mounts to an outer user namespace. A copy of them may be changed. */
    if (unshare(CLONE_NEWNS)) return fail("cannot copy the mounts");
    char **word = argv + 1;
    for (; *word && strcmp(*word, "--"); word++)
        if (mount(NULL, *word, NULL, MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL)) return fail(*word);

    for (int number = 0; prctl(PR_CAPBSET_READ, number, 0, 0, 0) >= 0; number++)
        if (prctl(PR_CAPBSET_DROP, number, 0, 0, 0)) return fail("cannot give up its capabilities");
    struct __user_cap_data_struct none[2] = {0};
    if (syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3}, none))
        return fail("cannot give up its capabilities");
    if (*word) execv(word[1], word + 1);
    return fail("cannot start the command");
}
