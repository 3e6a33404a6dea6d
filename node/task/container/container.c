#include "node/task/container/container.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "model/job/task_path.h"
#include "node/task/container/bundle.h"
#include "node/task/container/cgroups.h"
#include "node/task/container/runc.h"

/* Volumes and the task's own folders are mounted here, after runc has made the container. runc
 * would reach a source or a destination by its path, which may lead through folders that running
 * tasks can write to. So those are opened from a descriptor, and no link is followed. */

struct volume_attachment {
    const struct bind *volume;
    const char *alloc_dir;
    int init, result;
    struct error *err;
};

static int open_component(int folder, const char *name, bool is_file, struct error *err) {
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

/* Creates the missing components of the path. */
static int open_mount_point(const char *root, const char *target, bool is_file, struct error *err) {
    int at = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (at < 0)
        return error_errno(err, "open the root");
    AUTO_FREE char *path = xstrdup(target + 1);
    for (char *rest = path, *name; at >= 0 && (name = strsep(&rest, "/"));) {
        AUTO_CLOSE int parent = at;
        at = open_component(parent, name, is_file && !rest, err);
    }
    return at;
}

/* The supervisor trusts what it finds in these folders, so no volume may cover them. */
static bool is_kernel_folder(const char *target) {
    AUTO_FREE char *folder = xasprintf("%s/", target);
    return text_after(folder, "/dev/") || text_after(folder, "/proc/") ||
           text_after(folder, "/sys/");
}

static int open_source(const char *source, const char *alloc_dir) {
    const char *below = path_within(source, alloc_dir);
    if (!below)
        return open(source, O_PATH | O_CLOEXEC);
    AUTO_CLOSE int folder = open(alloc_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    return folder < 0 ? -1
                      : (int)syscall(SYS_openat2, folder, *below ? below : ".", &how, sizeof(how));
}

static int attach(const struct bind *volume, const char *alloc_dir, int init, struct error *err) {
    if (is_kernel_folder(volume->target))
        return error_set(err, ERR_INVALID, "/dev, /proc and /sys take no volumes");
    struct mount_attr flags = {
        .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                    (volume->writable ? 0 : MOUNT_ATTR_RDONLY) |
                    (volume->noexec ? MOUNT_ATTR_NOEXEC : 0),
        /* A task can run its own files even if the host has mounted the data_dir noexec. */
        .attr_clr =
            !volume->noexec && path_within(volume->source, alloc_dir) ? MOUNT_ATTR_NOEXEC : 0,
        .propagation = volume->follows_host ? MS_SLAVE : MS_PRIVATE,
    };
    AUTO_CLOSE int source = open_source(volume->source, alloc_dir);
    if (source < 0 && errno == ELOOP)
        return error_set(err, ERR_INVALID, "a symbolic link is on the way to %s", volume->source);
    struct stat status;
    AUTO_CLOSE int tree =
        source < 0 ? -1
                   : open_tree(source, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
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
    struct volume_attachment *volume_attachment = ctx;
    volume_attachment->result = attach(volume_attachment->volume, volume_attachment->alloc_dir,
                                       volume_attachment->init, volume_attachment->err);
    return NULL;
}

/* Blocks. `init` is a process descriptor, and the current folder holds the bundle. The mounts exist
 * only in the container. */
static int attach_volumes(const struct isolation *isolation, int init, struct error *err) {
    VEC_EACH (const struct bind, volume, &isolation->volumes) {
        /* On a thread of its own, so that the supervisor cannot be left in the container's mount
         * namespace. */
        struct volume_attachment volume_attachment = {
            .volume = volume, .alloc_dir = isolation->alloc_dir, .init = init, .err = err};
        pthread_t thread;
        if ((errno = pthread_create(&thread, NULL, attach_on_thread, &volume_attachment)))
            return error_errno(err, "start a thread");
        pthread_join(thread, NULL);
        if (volume_attachment.result < 0)
            return error_wrap(err, "mount %s", volume->target);
    }
    return 0;
}

#define OTHER_NAMESPACES                                                                           \
    (CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNET | CLONE_NEWCGROUP)

/* Joining a mount namespace, even one's own, moves the thread to that namespace's root. */
static void *compare_roots(void *differ) {
    struct statx own, outer;
    AUTO_CLOSE int process = pidfd_open(getpid(), 0);
    *(bool *)differ = statx(AT_FDCWD, "/", 0, STATX_INO | STATX_MNT_ID, &own) == 0 &&
                      unshare(CLONE_FS) == 0 && setns(process, CLONE_NEWNS) == 0 &&
                      statx(AT_FDCWD, "/", 0, STATX_INO | STATX_MNT_ID, &outer) == 0 &&
                      (own.stx_mnt_id != outer.stx_mnt_id || own.stx_ino != outer.stx_ino);
    return NULL;
}

bool container_host_is_chrooted(void) {
    bool differ = false;
    pthread_t thread;
    if (pthread_create(&thread, NULL, compare_roots, &differ) == 0)
        pthread_join(thread, NULL);
    return differ;
}

/* The init is a child that has not been reaped, so its ID is still its own. */
static int open_descriptors(struct container *container, struct error *err) {
    AUTO_FREE char *terminals = xasprintf("/proc/%d/root/dev/pts", container->init_pid);
    if ((container->init = pidfd_open(container->init_pid, 0)) < 0 ||
        (container->supervisor = pidfd_open(getpid(), 0)) < 0 ||
        (container->terminals = open(terminals, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_errno(err, "reach its init");
    return runc_cgroups(".", &container->cgroups, err);
}

/* So that nothing outlives a supervisor that is killed, the init holds a pipe from it, and the
 * kernel signals the init when that closes. */
static int start_init(struct container *container, struct error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    AUTO_CLOSE int input = ends[0];
    container->lifeline = ends[1];
    container->init_pid = runc_run(container->isolation->runc, ".", input, err);
    if (container->init_pid < 0)
        return -1;
    if (fcntl(input, F_SETOWN, container->init_pid) < 0 || fcntl(input, F_SETSIG, SIGTERM) < 0 ||
        fcntl(input, F_SETFL, O_ASYNC) < 0)
        return error_errno(err, "tie its init to the supervisor");
    return 0;
}

struct container *container_create(const struct isolation *isolation, struct error *err) {
    struct container *container = NEW(struct container);
    *container = (struct container){
        .isolation = isolation, .init = -1, .supervisor = -1, .terminals = -1, .lifeline = -1};
    if (bundle_write(isolation, err) == 0 && start_init(container, err) == 0 &&
        open_descriptors(container, err) == 0 &&
        attach_volumes(isolation, container->init, err) == 0)
        return container;
    error_wrap(err, "create the container");
    container_destroy(container);
    return NULL;
}

void container_kill(const struct container *container) {
    pidfd_send_signal(container->init, SIGKILL, NULL, 0);
}

void container_destroy(struct container *container) {
    if (!container)
        return;
    struct error err;
    if (runc_delete(container->isolation->runc, ".", &err) < 0)
        log_warn("%s", err.message); /* the agent tries again */
    fd_close(&container->init);
    fd_close(&container->supervisor);
    fd_close(&container->terminals);
    fd_close(&container->lifeline);
    string_map_clear(&container->cgroups);
    free(container);
}

pid_t container_fork(const struct container *container) {
    if (setns(container->init, CLONE_NEWPID) < 0)
        return -1;
    pid_t pid = fork();
    int cause = errno;
    if (pid != 0)
        setns(container->supervisor,
              CLONE_NEWPID); /* or a later runc would run in the container's namespace */
    errno = cause;
    return pid;
}

/* A task must not inherit the agent's protection from the OOM killer. */
static bool expose_to_oom_killer(void) {
    AUTO_CLOSE int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    return write(fd, "0", 1) == 1 || errno == EACCES; /* it is above 0, and may not go down */
}

int container_enter(const struct container *container, struct error *err) {
    if (cgroups_join(&container->cgroups, err) < 0)
        return -1;
    if (!expose_to_oom_killer() || setns(container->init, OTHER_NAMESPACES) < 0)
        return error_errno(err, "enter the container");
    return 0;
}

bool container_ran_out_of_memory(struct container *container, int wait_status) {
    /* A shell passes the death of its child on as a code. */
    int killer = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status) - 128;
    if (killer != SIGKILL || cgroups_oom_kills(&container->cgroups) <= container->oom_kills)
        return false;
    container->oom_kills++;
    return true;
}

void container_forget_oom_kills(struct container *container) {
    if (container)
        container->oom_kills = cgroups_oom_kills(&container->cgroups);
}
