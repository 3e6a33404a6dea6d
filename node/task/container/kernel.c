/* Whether the kernel has the calls that containers need. Each is tried, because distributions
 * backport calls, and a sandbox around the agent may refuse one that the kernel has. */
#include "node/task/container/container.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

/* The first four pass invalid arguments, which only a kernel that has the call finds fault with.
 */

static bool try_mount_setattr(void) {
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    return mount_setattr(AT_FDCWD, "", 0, &read_only, sizeof(read_only)) < 0 && errno == ENOENT;
}

static bool try_move_mount(void) {
    return move_mount(AT_FDCWD, "", AT_FDCWD, "", 0) < 0 && errno == ENOENT;
}

static bool try_openat2(void) {
    return syscall(SYS_openat2, AT_FDCWD, "", NULL, (size_t)0) < 0 && errno == EINVAL;
}

static bool try_seccomp(void) {
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL) < 0 && errno == EFAULT;
}

static bool try_open_tree(void) {
    AUTO_CLOSE int tree =
        open_tree(AT_FDCWD, "/proc/self/exe", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return tree >= 0;
}

static bool try_pidfd(void) {
    AUTO_CLOSE int process = pidfd_open(getpid(), 0);
    return process >= 0 && pidfd_send_signal(process, 0, NULL, 0) == 0;
}

/* Joining its own namespaces changes nothing for this process. */
static bool try_setns(void) {
    AUTO_CLOSE int process = pidfd_open(getpid(), 0);
    return setns(process, CLONE_NEWUTS | CLONE_NEWCGROUP) == 0;
}

static const struct {
    const char *name;
    bool (*works)(void);
} calls[] = {
    {"mount_setattr", try_mount_setattr}, /* Linux 5.12 */
    {"pidfd_open", try_pidfd},            /* 5.3 */
    {"setns with a pidfd", try_setns},    /* 5.8, as is the mount's ID in statx */
    {"openat2", try_openat2},             /* 5.6 */
    {"open_tree", try_open_tree},         /* 5.2 */
    {"move_mount", try_move_mount},       /* 5.2 */
    {"seccomp", try_seccomp},             /* a choice when the kernel is built */
};

int container_check_kernel(struct error *err) {
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
        if (calls[i].works())
            continue;
        if (errno == EPERM || errno == EACCES)
            return error_errno(err, "needs Linux 5.12 or later, and the right to call %s",
                               calls[i].name);
        return error_errno(err, "needs Linux 5.12 or later, for %s", calls[i].name);
    }
    return 0;
}
