/* runc would reach a destination by its path, which may lead through folders that tasks can write
 * to, even at this moment. So each step here is taken from a descriptor, and follows no link. */
#include "node/task/container/attach.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "node/task/container/bundle.h"

struct attachment {
    const struct bind *volume;
    int init, result;
    struct error *err;
};

static int open_step(int folder, const char *name, bool is_file, struct error *err) {
    int made = is_file ? mknodat(folder, name, S_IFREG | 0644, 0) : mkdirat(folder, name, 0755);
    if (made < 0 && errno != EEXIST)
        return error_errno(err, "create \"%s\"", name);
    struct stat status;
    int fd = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        error_errno(err, "open \"%s\"", name);
    else if (S_ISLNK(status.st_mode))
        error_set(err, ERR_INVALID, "\"%s\" is a symbolic link", name);
    else if (is_file == S_ISDIR(status.st_mode))
        error_set(err, ERR_INVALID, "\"%s\" is not a %s", name, is_file ? "file" : "folder");
    else
        return fd;
    fd_close(&fd);
    return -1;
}

/* Makes what is missing of it. */
static int open_mount_point(const char *root, const char *target, bool is_file, struct error *err) {
    int at = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (at < 0)
        return error_errno(err, "open the root");
    AUTO_FREE char *path = xstrdup(target + 1);
    for (char *rest = path, *name; at >= 0 && (name = strsep(&rest, "/"));) {
        AUTO_CLOSE int parent = at;
        at = open_step(parent, name, is_file && !rest, err);
    }
    return at;
}

/* The container's own machinery is there, and the supervisor trusts what it finds in it. */
static bool is_the_kernels(const char *target) {
    AUTO_FREE char *folder = xasprintf("%s/", target);
    return text_after(folder, "/dev/") || text_after(folder, "/proc/") ||
           text_after(folder, "/sys/");
}

static int attach(const struct bind *volume, int init, struct error *err) {
    if (is_the_kernels(volume->target))
        return error_set(err, ERR_INVALID, "/dev, /proc and /sys take no volumes");
    struct mount_attr flags = {
        .attr_set =
            MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (volume->writable ? 0 : MOUNT_ATTR_RDONLY),
        .propagation = volume->follows_host ? MS_SLAVE : MS_PRIVATE,
    };
    struct stat status;
    AUTO_CLOSE int tree = open_tree(AT_FDCWD, volume->source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0 || fstat(tree, &status) < 0 ||
        mount_setattr(tree, "", AT_EMPTY_PATH, &flags, sizeof(flags)) < 0 || unshare(CLONE_FS) < 0)
        return error_errno(err, "take %s", volume->source);
    umask(0);
    bool is_file = !S_ISDIR(status.st_mode);
    /* From inside, the root is read-only. */
    AUTO_CLOSE int in_bundle = open_mount_point(BUNDLE_ROOT, volume->target, is_file, err);
    if (in_bundle < 0)
        return -1;
    if (setns(init, CLONE_NEWNS) < 0)
        return error_errno(err, "enter the container");
    AUTO_CLOSE int point = open_mount_point("/", volume->target, is_file, err);
    if (point < 0)
        return -1;
    if (move_mount(tree, "", point, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return error_errno(err, "attach it");
    return 0;
}

static void *attach_on_thread(void *ctx) {
    struct attachment *attachment = ctx;
    attachment->result = attach(attachment->volume, attachment->init, attachment->err);
    return NULL;
}

int attach_volumes(const struct isolation *isolation, int init, struct error *err) {
    VEC_EACH (const struct bind, volume, &isolation->volumes) {
        /* On a thread of its own, so that the supervisor cannot be left in there. */
        struct attachment attachment = {.volume = volume, .init = init, .err = err};
        pthread_t thread;
        if ((errno = pthread_create(&thread, NULL, attach_on_thread, &attachment)))
            return error_errno(err, "start a thread");
        pthread_join(thread, NULL);
        if (attachment.result < 0)
            return error_wrap(err, "mount a volume on %s", volume->target);
    }
    return 0;
}
