/* Rebuilds a cell's files inside the guest.
 *
 * What is read-only comes over 9p. A writable folder is a tmpfs, since 9p lacks much that programs expect of a file
 * system, such as truncating a file that has been deleted. Each write over 9p would also cost milliseconds.
 */
#include "guest.h"

#include <fnmatch.h>
#include <ftw.h>
#include <sys/mount.h>
#include <sys/sendfile.h>

#define NINE_P "trans=virtio,version=9p2000.L,msize=512000,access=any,"
#define REPORT "/report"
#define JOINED(first, second) join((char[PATH_MAX]){0}, first, second)

enum { OPEN_FOLDERS = 64 };

/* What the walk through a folder is for. nftw passes nothing on to its function. */
static struct {
    const char *source, *target, *pattern;
    uid_t user;
    gid_t group;
} walk;

static char *join(char path[PATH_MAX], const char *first, const char *second) {
    snprintf(path, PATH_MAX, "%s%s", first, second);
    return path;
}

static void mount_on(const char *target, const char *source, const char *type, int flags, const char *options) {
    mkdir(target, 0755);
    require(!mount(source, target, type, flags, options), JOINED("cannot mount ", target));
}

void mount_host(void) {
    mkdir(HOST, 0755);
    require(!mount("host", HOST, "9p", MS_RDONLY, NINE_P "cache=loose"),
            "this kernel cannot read the cell's files, for which it needs 9p and virtio_mmio");
    mount_on(ROOT, HOST, NULL, MS_BIND, NULL);
    mount_on(REPORT, "report", "9p", 0, NINE_P "cache=none");
}

/* /proc shows the processes of whichever PID namespace mounts it. */
void mount_kernel_folders(void) {
    mount_on(ROOT "/proc", "proc", "proc", 0, NULL);
    mount_on(ROOT "/sys", "sysfs", "sysfs", MS_RDONLY, NULL);
    mount_on(ROOT "/dev", "/dev", NULL, MS_BIND | MS_REC, NULL);
    require(!symlink("/proc/self/fd", "/dev/fd") && !symlink("/proc/self/fd/0", "/dev/stdin") &&
                !symlink("/proc/self/fd/1", "/dev/stdout") && !symlink("/proc/self/fd/2", "/dev/stderr"),
            "cannot fill /dev");
}

void bind_from_host(const char *source, const char *target) {
    mount_on(JOINED(ROOT, target), JOINED(HOST, source), NULL, MS_BIND, NULL);
}

/* It leaves out the first bytes, as many as are `done`. */
static bool copy_file(const char *from, const char *to, const struct stat *status, off_t done) {
    int source = open(from, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    int copy = open(to, O_WRONLY | O_CREAT | (done ? 0 : O_TRUNC), 0600);
    ssize_t sent = source < 0 || lseek(copy, done, SEEK_SET) < 0 ? -1 : 1;
    while (sent > 0 && done < status->st_size) sent = sendfile(copy, source, &done, status->st_size - done);
    bool is_copied = sent >= 0 && !fchmod(copy, status->st_mode & 0777) &&
                     !futimens(copy, (struct timespec[]){status->st_atim, status->st_mtim});
    close(source);
    close(copy);
    return is_copied;
}

static int copy_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    char *copy = JOINED(walk.target, path + strlen(walk.source)), link[PATH_MAX] = "";
    if (!place->level) return 0;
    bool is_copied = false;
    if (type == FTW_D) is_copied = !mkdir(copy, status->st_mode & 0777);
    if (type == FTW_F) is_copied = copy_file(path, copy, status, 0);
    if (type == FTW_SL) is_copied = readlink(path, link, sizeof link - 1) > 0 && !symlink(link, copy);
    require(is_copied && !lchown(copy, walk.user, walk.group), JOINED("cannot copy ", copy));
    return 0;
}

/* The options are those of tmpfs, after `exec,` or `noexec,`. */
void copy_from_host(const char *source, const char *target, const char *options, uid_t user, gid_t group) {
    int flags = MS_NOSUID | MS_NODEV | (strncmp(options, "noexec", strlen("noexec")) ? 0 : MS_NOEXEC);
    walk = (__typeof__(walk)){JOINED(HOST, source), JOINED(ROOT, target), NULL, user, group};
    mount_on(walk.target, "tmpfs", "tmpfs", flags, strchr(options, ',') + 1);
    require(!nftw(walk.source, copy_entry, OPEN_FOLDERS, FTW_PHYS), JOINED("cannot copy ", target));
}

/* Brings the host's copy of a file up to date, if the file has only grown. */
void return_growth(const char *folder, const char *name) {
    struct stat file, copy = {0};
    const char *from = JOINED(JOINED(ROOT, folder), JOINED("/", name)), *to = JOINED(REPORT "/", name);
    if (lstat(from, &file) || !S_ISREG(file.st_mode)) return;
    if (stat(to, &copy) || copy.st_size < file.st_size) copy_file(from, to, &file, copy.st_size);
}

/* Removes what has gone back so far, so that a file which the cell has deleted is missing on the host too. */
void withdraw_file(const char *name) { unlink(JOINED(REPORT "/", name)); }

static int return_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    if (S_ISREG(status->st_mode) && type == FTW_F && !fnmatch(walk.pattern, path + place->base, 0))
        require(copy_file(path, JOINED(REPORT "/", path + place->base), status, 0), JOINED("cannot hand back ", path));
    return 0;
}

void return_files(const char *folder, const char *pattern) {
    walk.pattern = pattern;
    nftw(JOINED(ROOT, folder), return_entry, OPEN_FOLDERS, FTW_PHYS | FTW_MOUNT);
}

static int return_result(const char *path, const struct stat *status, int type, struct FTW *place) {
    const char *in_cell = path + strlen(ROOT);
    if (!S_ISREG(status->st_mode) || type != FTW_F || fnmatch(walk.pattern, in_cell, FNM_NOESCAPE)) return 0;
    char *copy = JOINED(REPORT RESULTS, in_cell);
    for (char *slash = copy + strlen(REPORT); (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(copy, 0755);
        *slash = '/';
    }
    require(copy_file(path, copy, status, 0), JOINED("cannot hand back ", path));
    return 0;
}

void return_results(const char *folder, const char *pattern) {
    walk.pattern = pattern;
    nftw(JOINED(ROOT, folder), return_result, OPEN_FOLDERS, FTW_PHYS | FTW_MOUNT);
}
