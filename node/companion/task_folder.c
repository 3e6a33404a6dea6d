#include "node/companion/task_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "base/text.h"
#include "node/task/toolbox.h"
#include "shim/programs.h"
#include "shim/protocol.h"

#define MAX_ENTRIES 1024

static int open_beneath(int folder, const char *path, int flags) {
    struct open_how how = {.flags = (uint64_t)(flags | O_CLOEXEC),
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, folder, path, &how, sizeof(how));
}

/* Opening a device is an act in itself, and the task's lease on a file would block. */
static int open_plain_file(int folder, const char *name, struct stat *info) {
    AUTO_CLOSE int found = open_beneath(folder, name, O_PATH);
    if (found < 0 || fstat(found, info) < 0 || !S_ISREG(info->st_mode))
        return -1;
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", found);
    return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

int task_folder_open(const char *nomad_data_dir, const char *alloc_id, const char *task,
                     struct error *err) {
    if (!id_is_valid(alloc_id) || !*task || strchr(task, '/') || text_equal(task, ".") ||
        text_equal(task, ".."))
        return error_set(err, ERR_INVALID, "that is not an allocation's ID and a task's name");
    AUTO_FREE char *all = xasprintf("%s/alloc", nomad_data_dir);
    AUTO_FREE char *path = xasprintf("%s/%s/local", alloc_id, task);
    AUTO_CLOSE int allocs = open(all, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int local = allocs < 0 ? -1 : open_beneath(allocs, path, O_PATH | O_DIRECTORY);
    return local < 0 ? error_errno(err, "open the task's local folder in %s", all) : local;
}

/* Connecting. */

/* The holder's descriptor may name any socket that it can see, such as Docker's. The shim's has no
 * name, is its user's, and has the holder at its other end. */
static int connect_to_holder(int folder, const char *lock_name) {
    struct stat lock_info, socket_info;
    struct flock holder = {.l_type = F_WRLCK};
    AUTO_CLOSE int lock = open_plain_file(folder, lock_name, &lock_info);
    if (lock < 0 || fcntl(lock, F_GETLK, &holder) < 0 || holder.l_type == F_UNLCK)
        return -1;
    AUTO_FREE char *path = xasprintf("/proc/%d/fd/%d", holder.l_pid, SHIM_SOCKET_FD);
    AUTO_CLOSE int found = open(path, O_PATH | O_CLOEXEC);
    if (found < 0 || fstat(found, &socket_info) < 0 || !S_ISSOCK(socket_info.st_mode) ||
        socket_info.st_nlink || socket_info.st_uid != lock_info.st_uid ||
        socket_info.st_dev != lock_info.st_dev)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", found);
    struct ucred peer;
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (connect(connection, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
        peer.pid != holder.l_pid)
        fd_close(&connection);
    return connection;
}

int task_folder_connect(int local, struct error *err) {
    int folder = open_beneath(local, SHIM_FOLDER, O_DIRECTORY);
    DIR *entries = folder < 0 ? NULL : fdopendir(folder);
    if (!entries) {
        error_errno(err, "open local/" SHIM_FOLDER);
        fd_close(&folder);
        return -1;
    }
    int connection = -1;
    const struct dirent *entry;
    for (int i = 0; connection < 0 && i < MAX_ENTRIES && (entry = readdir(entries)); i++)
        if (text_after(entry->d_name, SHIM_LOCK_PREFIX))
            connection = connect_to_holder(folder, entry->d_name);
    closedir(entries);
    if (connection < 0)
        error_set(err, ERR_NOT_FOUND,
                  "no shim that this process can see holds a lock in local/" SHIM_FOLDER);
    return connection;
}

/* Placing. */

static bool is_own(const struct stat *info) {
    return info->st_uid == geteuid() && (info->st_mode & ALLPERMS & ~S_ISGID) == 0755;
}

static bool is_in_place(int folder, const char *name, struct span program) {
    struct stat info;
    struct error ignored;
    AUTO_BUF struct buf found = {0};
    AUTO_CLOSE int file = open_plain_file(folder, name, &info);
    return file >= 0 && is_own(&info) && fd_read_all(file, program.len, &found, &ignored) == 0 &&
           found.len == program.len &&
           memcmp(buf_span(&found).data, program.data, program.len) == 0;
}

/* Only a new file is written, so no name that the task has made leads anywhere. */
static int place(int folder, const char *name, struct span program, struct error *err) {
    if (is_in_place(folder, name, program))
        return 0;
    AUTO_FREE char *draft = id_new();
    int file = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0755);
    if (file < 0)
        return error_errno(err, "write to " TOOLS_FOLDER);
    int result = fd_write_all(file, program, err);
    close(file); /* no program can be run while it is open for writing */
    if (result == 0 && renameat(folder, draft, folder, name) < 0)
        result = error_errno(err, "replace " TOOLS_FOLDER "/%s", name);
    if (result < 0)
        unlinkat(folder, draft, 0);
    return result;
}

static int open_tools_folder(int parent, struct error *err) {
    struct stat info;
    mkdirat(parent, TOOLS_FOLDER, 0755);
    int folder = open_beneath(parent, TOOLS_FOLDER, O_DIRECTORY);
    if (folder < 0)
        return error_errno(err, "open " TOOLS_FOLDER);
    if (fstat(folder, &info) == 0 && is_own(&info))
        return folder;
    close(folder);
    return error_set(err, ERR_CONFLICT, TOOLS_FOLDER " is not the companion's own");
}

static const struct shim_program *shim_for_this_machine(void) {
    struct utsname system;
    size_t count;
    uname(&system);
    const struct shim_program *shim = shim_programs(&count);
    while (count > 1 && !text_equal(shim[count - 1].machine, system.machine))
        count--;
    return &shim[count - 1];
}

static bool is_same_file(int one, int other) {
    struct stat first, second;
    return fstat(one, &first) == 0 && fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* The /dev of a process that has `local` as its /local, if that is a container's own. */
static int open_dev_of(int processes, const char *pid, int local) {
    AUTO_FREE char *path = xasprintf("%s/root", pid);
    AUTO_CLOSE int root = openat(processes, path, O_PATH | O_CLOEXEC);
    AUTO_CLOSE int its_local = open_beneath(root, "local", O_PATH);
    if (!is_same_file(its_local, local))
        return -1;
    struct stat info, host;
    struct statfs system;
    int dev = open_beneath(root, "dev", O_PATH | O_DIRECTORY);
    if (fstat(dev, &info) < 0 || !is_own(&info) || fstatfs(dev, &system) < 0 ||
        system.f_type != TMPFS_MAGIC || stat("/dev", &host) < 0 || host.st_dev == info.st_dev)
        fd_close(&dev);
    return dev;
}

int task_folder_place_shim(int local, struct error *err) {
    DIR *processes = opendir("/proc");
    if (!processes)
        return error_errno(err, "open /proc");
    AUTO_CLOSE int dev = -1;
    int64_t pid;
    for (const struct dirent *entry; dev < 0 && (entry = readdir(processes));)
        if (text_to_int(entry->d_name, 1, INT32_MAX, &pid))
            dev = open_dev_of(dirfd(processes), entry->d_name, local);
    closedir(processes);
    if (dev < 0)
        return error_set(err, ERR_NOT_FOUND,
                         "the task has no /dev of its own that only root can write");
    AUTO_CLOSE int folder = open_tools_folder(dev, err);
    return folder < 0 ? -1 : place(folder, TOOLS_SHIM, shim_for_this_machine()->bytes, err);
}

int task_folder_place_toolbox(int local, const char *toolbox, struct error *err) {
    AUTO_BUF struct buf busybox = {0};
    if (toolbox_read(toolbox, &busybox, err) < 0)
        return -1;
    AUTO_CLOSE int folder = open_tools_folder(local, err);
    return folder < 0 ? -1 : place(folder, TOOLS_BUSYBOX, buf_span(&busybox), err);
}
