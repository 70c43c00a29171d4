/* Runs a cell on a real Arm kernel. The emulated machine with that kernel is the guest.
 *
 * boot.c is what the engine starts. It starts QEMU, and ends it if the guest falls silent. init.c is the guest's
 * first process. It has files.c rebuild the cell's files, and starts the supervisor on them. The two talk over one
 * serial port, in the messages of port.c.
 *
 * cell/guest.py writes the plan, a row of words that each end in a zero byte, and boot.c adds to it:
 *
 *   page-size BYTES             what the kernel must have
 *   user UID GID
 *   bind SOURCE TARGET          a read-only file or folder
 *   copy SOURCE TARGET OPTIONS  a writable folder, which is copied into a tmpfs
 *   report FOLDER               its files go back to the host at the end
 *   live NAME                   this one goes back each second too, as it grows
 *   keep PATTERN                such files go back with them, from any tmpfs
 *   results PATTERN             files at such paths go back too, with their paths, into the report's RESULTS
 *   folder PATH                 where the command starts
 *   word TEXT                   the next word of the command
 *   variable NAME=VALUE
 *   terminal ROWS COLUMNS       the command gets one, in place of three pipes
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PLAN "/cell/plan"
enum { FAILED = 125 };

/* port.c */
/* An empty INPUT is its end. ALIVE comes once a second. EXIT holds the command's exit code, in one byte. */
enum kind { INPUT, OUTPUT, ERRORS, ALIVE, EXIT };

struct message {
    uint16_t kind, size;
    char bytes[4096];
};

/* Ends the process, with a message that says what failed, unless the condition holds. */
void require(bool condition, const char *what);
bool write_all(int fd, const void *data, size_t size);
void send_message(int port, enum kind kind, const void *bytes, size_t size);
bool pass_on(int from, int port, enum kind kind);
bool receive_message(int port, struct message *message);

/* files.c. The guest sees the engine's container at HOST, and builds the cell's root at ROOT. */
#define HOST "/host"
#define ROOT "/cell-root"
#define RESULTS "/results"
void mount_host(void);
void mount_kernel_folders(void);
void bind_from_host(const char *source, const char *target);
void copy_from_host(const char *source, const char *target, const char *options, uid_t user, gid_t group);
void return_growth(const char *folder, const char *name);
void withdraw_file(const char *name);
void return_files(const char *folder, const char *pattern);
void return_results(const char *folder, const char *pattern);
