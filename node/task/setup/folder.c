#include "node/task/setup/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "model/job/task_path.h"
#include "node/task/files/lookup.h"

/* Nomad's CLI may have named a file after a whole URL, whose query can hold a secret. */
static int explain(const char *path, const char *cause, struct error *err) {
    enum error_code code = cause || errno == ENOENT ? ERR_INVALID : ERR_FAILED;
    cause = cause ?: strerror(errno);
    AUTO_FREE char *cut = xstrndup(path, MIN(strcspn(path, "?"), 200));
    AUTO_FREE char *printable = text_printable(cut);
    return error_set(err, code, "%s: %s", printable, cause);
}

static mode_t type_at(int parent, const char *name) {
    struct stat status;
    return fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ? 0 : status.st_mode & S_IFMT;
}

static bool has_owner(const struct alloc_folder *folder) {
    return folder->uid != (uid_t)-1 || folder->gid != (gid_t)-1;
}

int folder_finish_file(const struct alloc_folder *folder, int fd, mode_t mode, struct error *err) {
    if (has_owner(folder) && fchown(fd, folder->uid, folder->gid) < 0)
        return error_errno(err, "change the owner");
    return fchmod(fd, mode & ACCESSPERMS) < 0 ? error_errno(err, "set the mode") : 0;
}

/* Opens the last name of `path` in `parent`. With a `mode`, makes it if it is missing. */
static int enter(const struct alloc_folder *folder, int parent, const char *path, mode_t mode,
                 struct error *err) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    bool is_secrets =
        slash == strchr(path, '/') && text_equal(name, "secrets") && !path_within(path, "alloc");
    bool is_new = mode && slash && mkdirat(parent, name, 0700) == 0;
    if (mode && slash && !is_new && errno != EEXIST)
        return explain(path, NULL, err);
    struct open_how how = {
        .flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | (is_secrets ? 0 : RESOLVE_NO_XDEV),
    };
    int fd = (int)syscall(SYS_openat2, parent, name, &how, sizeof(how));
    if (fd < 0)
        return explain(path,
                       errno == ELOOP     ? "it is a symbolic link, and none is followed"
                       : errno == EXDEV   ? "it is another mount"
                       : errno == ENOTDIR ? "it is not a folder"
                                          : NULL,
                       err);
    if (is_new && folder_finish_file(folder, fd, mode, err) < 0)
        fd_close(&fd);
    return fd;
}

/* Opens the folder that holds `path`, and points `name` at the rest. */
static int open_parent(const struct alloc_folder *folder, const char *path, bool makes,
                       const char **name, struct error *err) {
    *name = path;
    int at = open(folder->root, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (at < 0)
        return error_errno(err, "open the allocation's folder");
    for (const char *slash; at >= 0 && (slash = strchr(*name, '/')); *name = slash + 1) {
        AUTO_CLOSE int parent = at;
        AUTO_FREE char *so_far = xstrndup(path, (size_t)(slash - path));
        if (folder->parents_made && !type_at(parent, so_far + (*name - path)))
            ++*folder->parents_made;
        at = enter(folder, parent, so_far, makes ? 0755 : 0, err);
    }
    return at;
}

/* The same, once the name is free. */
static int vacate(const struct alloc_folder *folder, const char *path, const char **name,
                  struct error *err) {
    int parent = open_parent(folder, path, true, name, err);
    if (parent >= 0 && unlinkat(parent, *name, 0) < 0 && errno != ENOENT) {
        explain(path, errno == EISDIR ? "it is a folder" : NULL, err);
        fd_close(&parent);
    }
    return parent;
}

int folder_create_file(const struct alloc_folder *folder, const char *path, struct error *err) {
    const char *name;
    AUTO_CLOSE int parent = vacate(folder, path, &name, err);
    if (parent < 0)
        return -1;
    int fd = openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? explain(path, NULL, err) : fd;
}

int folder_make(const struct alloc_folder *folder, const char *path, mode_t mode,
                struct error *err) {
    const char *name;
    AUTO_CLOSE int parent = open_parent(folder, path, true, &name, err);
    AUTO_CLOSE int made = parent < 0 ? -1 : enter(folder, parent, path, mode | S_IRWXU, err);
    return made < 0 ? -1 : 0;
}

/* A ".." after a name is refused, because that name may itself be a link. */
static bool stays_inside(const char *path, const char *target) {
    size_t depth = 0;
    for (const char *c = path; *c; c++)
        depth += *c == '/';
    AUTO_FREE char *names = xstrdup(target);
    for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
        if (text_equal(name, "..") && !depth--)
            return false;
        if (*name && !text_equal(name, ".") && !text_equal(name, ".."))
            depth = 0;
    }
    return *target != '/';
}

int folder_symlink(const struct alloc_folder *folder, const char *path, const char *target,
                   struct error *err) {
    if (!stays_inside(path, target))
        return explain(path, "the link escapes the allocation's folder", err);
    const char *name;
    AUTO_CLOSE int parent = vacate(folder, path, &name, err);
    if (parent < 0)
        return -1;
    /* It keeps the agent as its owner: by now the name could be that of a hard link. */
    return symlinkat(target, parent, name) < 0 ? explain(path, NULL, err) : 0;
}

int folder_hard_link(const struct alloc_folder *folder, const char *path, const char *existing,
                     struct error *err) {
    const char *name, *old_name;
    AUTO_CLOSE int old_parent = open_parent(folder, existing, false, &old_name, err);
    if (old_parent < 0)
        return -1;
    if (type_at(old_parent, old_name) != S_IFREG)
        return explain(path, "it is a hard link to what is not a regular file", err);
    if (text_equal(path, existing))
        return 0;
    AUTO_CLOSE int parent = vacate(folder, path, &name, err);
    if (parent < 0)
        return -1;
    return linkat(old_parent, old_name, parent, name, 0) < 0 ? explain(path, NULL, err) : 0;
}

int folder_open_file(const char *root, const char *path, struct error *err) {
    const char *name;
    AUTO_CLOSE int parent =
        open_parent(&(struct alloc_folder){.root = root}, path, false, &name, err);
    if (parent < 0)
        return -1;
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC, .resolve = RESOLVE_NO_XDEV};
    CLEANUP(found_file_clear)
    struct found_file found = {.handle =
                                   (int)syscall(SYS_openat2, parent, name, &how, sizeof(how))};
    AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", found.handle);
    found.place = xcalloc(PATH_MAX + 1, 1);
    if (found.handle < 0 || fstat(found.handle, &found.status) < 0 ||
        readlink(link, found.place, PATH_MAX) < 0)
        return explain(path, NULL, err);
    if (S_ISLNK(found.status.st_mode))
        return explain(path, "it is a symbolic link, and none is followed", err);
    return found_file_open(&found, path, err);
}

int folder_open(const char *root, const char *path, struct error *err) {
    const struct alloc_folder folder = {.root = root};
    const char *name;
    AUTO_CLOSE int parent = open_parent(&folder, path, false, &name, err);
    return parent < 0 ? -1 : enter(&folder, parent, path, 0, err);
}

bool folder_has_file(const char *root, const char *path) {
    const char *name;
    struct error ignored;
    AUTO_CLOSE int parent =
        open_parent(&(struct alloc_folder){.root = root}, path, false, &name, &ignored);
    mode_t type = parent < 0 ? 0 : type_at(parent, name);
    return type == S_IFREG || type == S_IFLNK;
}
