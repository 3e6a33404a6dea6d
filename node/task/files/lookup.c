/* The kernel is given one name at a time, and never a link to follow or a "..". So the names that
 * are judged are the ones that were opened, whatever a task renames meanwhile. */
#include "node/task/files/lookup.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define MAX_LINKS 40
#define MAX_STEPS 4096
#define REMOVAL_MARK " (deleted)"

struct walk {
    const char *alloc_dir, *path;
    int root;
    char *root_place;
    int at;     /* what the walk has reached */
    char *done; /* its path below the root, with a slash before each name */
    char *rest; /* what is left to walk */
    int links;
    struct error *err;
};

static void walk_clear(struct walk *walk) {
    fd_close(&walk->root);
    fd_close(&walk->at);
    free(walk->root_place);
    free(walk->done);
    free(walk->rest);
}

/* To free; NULL with errno set. */
static char *read_link(int folder, const char *name) {
    char target[PATH_MAX];
    ssize_t len = readlinkat(folder, name, target, sizeof(target));
    return len < 0 ? NULL : xstrndup(target, (size_t)len);
}

static char *place_of(int fd) {
    AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", fd);
    return read_link(AT_FDCWD, link);
}

static int refuse_escape(const struct walk *walk) {
    return error_set(walk->err, ERR_DENIED, "Path escapes the alloc directory: %s", walk->path);
}

static int explain_errno(const struct walk *walk) {
    int cause = errno;
    if (cause == EXDEV)
        return error_set(walk->err, ERR_DENIED, "Path leads into another mount: %s", walk->path);
    if (cause == ENOSYS)
        return error_set(walk->err, ERR_UNSUPPORTED, "showing files needs Linux 5.6 on the node");
    error_errno(walk->err, "%.400s", walk->path);
    if (cause == ENOTDIR || cause == ENAMETOOLONG || cause == ELOOP)
        walk->err->code = ERR_INVALID;
    return -1;
}

static int open_name(int folder, const char *name) {
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    return (int)syscall(SYS_openat2, folder, name, &how, sizeof(how));
}

static void prepend(struct walk *walk, const char *path) {
    AUTO_FREE char *rest = walk->rest;
    walk->rest = xasprintf("%s/%s", path, rest);
}

static int restart(struct walk *walk, const char *path) {
    prepend(walk, path);
    text_replace(&walk->done, "");
    fd_close(&walk->at);
    return (walk->at = open_name(walk->root, ".")) < 0 ? explain_errno(walk) : 0;
}

static int go_up(struct walk *walk) {
    const char *last = strrchr(walk->done, '/');
    if (!last)
        return refuse_escape(walk);
    AUTO_FREE char *parent = xstrndup(walk->done, (size_t)(last - walk->done));
    return restart(walk, parent);
}

static const char *path_below(const char *path, const char *folder) {
    const char *rest = text_after(path, folder);
    return rest && (!*rest || *rest == '/') ? rest : NULL;
}

static int follow_link(struct walk *walk, int link) {
    errno = ELOOP;
    AUTO_FREE char *target = ++walk->links > MAX_LINKS ? NULL : read_link(link, "");
    if (!target)
        return explain_errno(walk);
    if (*target != '/') {
        prepend(walk, target);
        return 0;
    }
    const char *below = path_below(target, walk->alloc_dir) ?: path_below(target, walk->root_place);
    return below ? restart(walk, below) : refuse_escape(walk);
}

/* In any case, since a file system may ignore that. */
static int check_open_to_readers(const struct walk *walk, const char *name) {
    bool is_in_task =
        *walk->done && !strchr(walk->done + 1, '/') && !text_equal(walk->done, "/alloc");
    bool is_secret = strcasecmp(name, "secrets") == 0;
    if (is_in_task && (is_secret || strcasecmp(name, "private") == 0))
        return error_set(walk->err, ERR_DENIED, "Reading %s file prohibited: %s",
                         is_secret ? "secret" : "private", walk->path);
    return 0;
}

static int go_down(struct walk *walk, const char *name) {
    if (check_open_to_readers(walk, name) < 0)
        return -1;
    AUTO_CLOSE int next = open_name(walk->at, name);
    struct stat status;
    if (next < 0 || fstat(next, &status) < 0)
        return explain_errno(walk);
    if (S_ISLNK(status.st_mode))
        return follow_link(walk, next);
    AUTO_FREE char *before = walk->done;
    walk->done = xasprintf("%s/%s", before, name);
    if (dup3(next, walk->at, O_CLOEXEC) < 0)
        return explain_errno(walk);
    errno = ENAMETOOLONG;
    return strlen(walk->root_place) + strlen(walk->done) >= PATH_MAX ? explain_errno(walk) : 0;
}

static int walk_rest(struct walk *walk) {
    for (int steps = 0; steps < MAX_STEPS; steps++) {
        const char *start = walk->rest + strspn(walk->rest, "/"), *end = strchrnul(start, '/');
        if (!*start)
            return 0;
        AUTO_FREE char *name = xstrndup(start, (size_t)(end - start));
        memmove(walk->rest, end, strlen(end) + 1);
        if (!text_equal(name, ".") &&
            (text_equal(name, "..") ? go_up(walk) : go_down(walk, name)) < 0)
            return -1;
    }
    errno = ELOOP;
    return explain_errno(walk);
}

int file_lookup(const char *alloc_dir, const char *path, struct found_file *found,
                struct error *err) {
    CLEANUP(walk_clear)
    struct walk walk = {alloc_dir, path, .at = -1, .rest = xstrdup(""), .err = err};
    walk.root = open(alloc_dir, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (walk.root < 0 && errno == ENOENT)
        return error_set(err, ERR_NOT_FOUND,
                         "the allocation has no files: it has not started, or was collected");
    if (walk.root < 0 || !(walk.root_place = place_of(walk.root)))
        return error_errno(err, "open the allocation's folder");
    if (restart(&walk, path) < 0 || walk_rest(&walk) < 0)
        return -1;
    if (fstat(walk.at, &found->status) < 0)
        return explain_errno(&walk);
    found->place = xasprintf("%s%s", walk.root_place, walk.done);
    found->handle = walk.at;
    walk.at = -1;
    return 0;
}

/* The kernel marks the place of a name that was removed, even if it has been made again. A name
 * that ends like the mark is never trusted: a task could shorten it and then remove it. */
bool found_file_is_in_place(const struct found_file *found) {
    AUTO_FREE char *place = place_of(found->handle);
    return place && !text_ends_with(place, REMOVAL_MARK) && strcasecmp(place, found->place) == 0;
}

/* A file's other name may be anywhere, and a task could hide that by removing this one just before
 * they are counted. Reading the folder waits for such a removal to be complete. */
static bool kept_its_name(const struct found_file *found) {
    AUTO_FREE char *path =
        xstrndup(found->place, (size_t)(strrchr(found->place, '/') - found->place));
    struct open_how how = {.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_NO_SYMLINKS};
    AUTO_CLOSE int folder = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
    char entries[512];
    return folder >= 0 && syscall(SYS_getdents64, folder, entries, sizeof(entries)) >= 0 &&
           found_file_is_in_place(found);
}

int found_file_open(const struct found_file *found, const char *path, struct error *err) {
    if (S_ISDIR(found->status.st_mode))
        return error_set(err, ERR_INVALID, "file \"%.400s\" is a directory", path);
    if (!S_ISREG(found->status.st_mode))
        return error_set(err, ERR_INVALID, "file \"%.400s\" is not a regular file", path);
    if (found->status.st_nlink > 1)
        return error_set(err, ERR_DENIED, "Reading a file with several hard links prohibited: %s",
                         path);
    if (text_ends_with(found->place, REMOVAL_MARK))
        return error_set(err, ERR_DENIED, "Reading a file named like a removed one prohibited: %s",
                         path);
    if (!kept_its_name(found))
        return error_set(err, ERR_CONFLICT, "file \"%.400s\" was moved as it was opened", path);
    /* Without O_NONBLOCK, a task's lease on the file would hold the thread. */
    AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", found->handle);
    int fd = open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? error_errno(err, "open %.400s", path) : fd;
}

void found_file_clear(struct found_file *found) {
    fd_close(&found->handle);
    free(TAKE(found->place));
}
