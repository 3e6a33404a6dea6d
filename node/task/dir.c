#include "node/task/dir.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <pthread.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "node/task/user.h"

#define OPEN_TO_ALL 01777 /* sticky, so that no task can replace what the agent put there */
#define READ_BY_ALL 0755
#define SECRETS_SIZE "1m" /* as in Nomad */

bool task_dir_is_name(const char *task) {
    return *task && !strchr(task, '/') && !text_equal(task, ".") && !text_equal(task, "..");
}

void task_dir_init(struct task_dir *dir, const char *alloc_dir, const char *task) {
    *dir = (struct task_dir){
        .root = xstrdup(alloc_dir),
        .shared = xasprintf("%s/alloc", alloc_dir),
        .logs = xasprintf("%s/alloc/logs", alloc_dir),
        .log_prefix = xasprintf("%s/alloc/logs/%s.", alloc_dir, task),
        .own = xasprintf("%s/%s", alloc_dir, task),
        .local = xasprintf("%s/%s/local", alloc_dir, task),
        .secrets = xasprintf("%s/%s/secrets", alloc_dir, task),
    };
}

void task_dir_deinit(struct task_dir *dir) {
    free(dir->root);
    free(dir->shared);
    free(dir->logs);
    free(dir->log_prefix);
    free(dir->own);
    free(dir->local);
    free(dir->secrets);
}

/* The mode is exact, whatever the agent's umask. */
static int make_with_mode(const char *path, mode_t mode, struct error *err) {
    if (directory_make(path, 0700, err) < 0)
        return -1;
    return chmod(path, mode) < 0 ? error_errno(err, "set the mode of %s", path) : 0;
}

static mode_t mode_of(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 ? status.st_mode & ALLPERMS : 0;
}

static void add_acl_entry(struct buf *acl, uint16_t tag, uint16_t permissions, uint32_t id) {
    struct posix_acl_xattr_entry entry = {htole16(tag), htole16(permissions), htole32(id)};
    buf_append(acl, span_of(&entry, sizeof(entry)));
}

/* Without ACLs, the folder's group gives the tasks' users access. */
static int grant_group_access(const char *root, gid_t group, struct error *err) {
    if (group == (gid_t)-1)
        return error_set(err, ERR_UNSUPPORTED,
                         "%s: tasks whose users have different groups need POSIX ACLs there", root);
    if (chown(root, (uid_t)-1, group) < 0 || chmod(root, 0710) < 0)
        return error_errno(err, "open %s to group %u", root, group);
    return 0;
}

/* This folder alone keeps the host's other users from all that is below it, the logs included. */
static int make_root(const char *root, const struct strings *host_users, struct error *err) {
    AUTO_BUF struct buf acl = {0};
    struct posix_acl_xattr_header header = {htole32(POSIX_ACL_XATTR_VERSION)};
    buf_append(&acl, span_of(&header, sizeof(header)));
    add_acl_entry(&acl, ACL_USER_OBJ, ACL_READ | ACL_WRITE | ACL_EXECUTE, 0);
    size_t count = 0;
    gid_t common_group = (gid_t)-1;
    VEC_EACH (const char, name, host_users) {
        CLEANUP(user_clear) struct user user = {0};
        struct error ignored; /* the task with that user reports the error */
        if (user_find(name, &user, &ignored) < 0 || user.uid == geteuid())
            continue;
        add_acl_entry(&acl, ACL_USER, ACL_EXECUTE, user.uid);
        common_group = !count++ || common_group == user.gid ? user.gid : (gid_t)-1;
    }
    if (!count)
        return make_with_mode(root, 0700, err);
    add_acl_entry(&acl, ACL_GROUP_OBJ, 0, 0);
    add_acl_entry(&acl, ACL_MASK, ACL_EXECUTE, 0);
    add_acl_entry(&acl, ACL_OTHER, 0, 0);
    if (directory_make(root, 0700, err) < 0)
        return -1;
    if (setxattr(root, "system.posix_acl_access", buf_span(&acl).data, acl.len, 0) == 0)
        return 0;
    return errno == ENOTSUP ? grant_group_access(root, common_group, err)
                            : error_errno(err, "set the ACL of %s", root);
}

/* make_shared and make_own leave a folder alone once a task has run, because the task could have
 * put a link where the agent expects a folder. The logs folder is made last and marks completion,
 * since no isolated task can alter it. */
static int make_shared(const struct task_dir *dir, struct error *err) {
    if (mode_of(dir->logs) == READ_BY_ALL)
        return 0;
    AUTO_FREE char *data = xasprintf("%s/data", dir->shared);
    AUTO_FREE char *tmp = xasprintf("%s/tmp", dir->shared);
    if (directory_make(dir->shared, 0700, err) < 0 || make_with_mode(data, OPEN_TO_ALL, err) < 0 ||
        make_with_mode(tmp, OPEN_TO_ALL, err) < 0 ||
        make_with_mode(dir->shared, OPEN_TO_ALL, err) < 0)
        return -1;
    return make_with_mode(dir->logs, READ_BY_ALL, err);
}

static int make_own(const struct task_dir *dir, const struct user *user, bool is_open,
                    struct error *err) {
    struct stat status;
    if (lstat(dir->own, &status) == 0 && status.st_uid != geteuid())
        return 0;
    if (make_with_mode(dir->own, is_open ? 0700 : 0755, err) < 0 ||
        make_with_mode(dir->local, is_open ? OPEN_TO_ALL : 0755, err) < 0 ||
        make_with_mode(dir->secrets, is_open ? OPEN_TO_ALL : 0700, err) < 0 ||
        user_hand_over(dir->local, user, err) < 0 || user_hand_over(dir->secrets, user, err) < 0)
        return -1;
    return user_hand_over(dir->own, user, err);
}

static bool is_empty_folder(const char *path) {
    DIR *folder = opendir(path);
    int entries = 0;
    while (folder && entries <= 2 && readdir(folder))
        entries++;
    if (folder)
        closedir(folder);
    return entries == 2; /* "." and ".." */
}

/* By descriptor, because the task owns the folder above and could put a link here. Files that are
 * on the disk already, from an agent that mounted nothing, are not covered. */
static int mount_secrets(const struct task_dir *dir, struct error *err) {
    AUTO_CLOSE int fd = open(dir->secrets, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_FREE char *place = xasprintf("/proc/self/fd/%d", fd);
    struct stat own, secrets;
    if (fd < 0 || fstat(fd, &secrets) < 0 || lstat(dir->own, &own) < 0 ||
        secrets.st_dev != own.st_dev || !is_empty_folder(place))
        return 0;
    AUTO_FREE char *options = xasprintf("noswap,size=" SECRETS_SIZE ",mode=%o,uid=%u,gid=%u",
                                        secrets.st_mode & ALLPERMS, secrets.st_uid, secrets.st_gid);
    const unsigned long flags = MS_NOEXEC | MS_NOSUID | MS_NODEV;
    int result = mount("tmpfs", place, "tmpfs", flags, options);
    if (result < 0 && errno == EINVAL) /* noswap needs Linux 6.4 */
        result = mount("tmpfs", place, "tmpfs", flags, text_after(options, "noswap,"));
    if (result < 0 && errno != EPERM && errno != EACCES && errno != ENOSYS)
        return error_errno(err, "mount a tmpfs at %s", dir->secrets);
    return 0;
}

void task_dir_unmount(const struct task_dir *dir) {
    umount2(dir->secrets, MNT_DETACH | UMOUNT_NOFOLLOW);
}

int task_dir_make(const struct task_dir *dir, const char *user_name,
                  const struct strings *host_users, struct error *err) {
    CLEANUP(user_clear) struct user user = {0};
    if (user_find(user_name ?: "", &user, err) < 0 || make_root(dir->root, host_users, err) < 0)
        return -1;
    /* Without the lock, a task could start while another task's thread is still making the shared
     * folders. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int result = make_shared(dir, err);
    pthread_mutex_unlock(&lock);
    if (result < 0 || make_own(dir, &user, !user_name, err) < 0)
        return -1;
    return mount_secrets(dir, err);
}

static double percent(uint64_t used, uint64_t left) {
    return used ? 100.0 * (double)used / (double)(used + left) : 0;
}

int disk_measure(const char *data_dir, struct disk_usage *usage, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/alloc", data_dir);
    struct statvfs disk;
    if (statvfs(path, &disk) < 0)
        return error_errno(err, "measure the disk of %s", path);
    *usage = (struct disk_usage){
        .size_bytes = (int64_t)(disk.f_blocks * disk.f_frsize),
        .used_bytes = (int64_t)((disk.f_blocks - disk.f_bfree) * disk.f_frsize),
        .available_bytes = (int64_t)(disk.f_bavail * disk.f_frsize),
        .used_percent = percent(disk.f_blocks - disk.f_bfree, disk.f_bavail),
        .inodes_percent = percent(disk.f_files - disk.f_ffree, disk.f_ffree),
    };
    return 0;
}
