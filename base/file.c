#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/id.h"
#include "base/text.h"

#define MAX_DIRECTORY_DEPTH 512

void fd_close(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

int fd_read_all(int fd, size_t limit, struct buf *out, struct error *err) {
    for (size_t total = 0; total <= limit;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buf_reserve(out, 16 * KIB), 16 * KIB));
        if (got <= 0)
            return got < 0 ? error_errno(err, "read") : 0;
        out->len += (size_t)got;
        total += (size_t)got;
    }
    return error_set(err, ERR_TOO_LARGE, "larger than the limit of %zu bytes", limit);
}

int file_read(const char *path, size_t limit, struct buf *out, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "%s", path);
    return fd_read_all(fd, limit, out, err) < 0 ? error_wrap(err, "%s", path) : 0;
}

int fd_write_all(int fd, struct span data, struct error *err) {
    while (data.len) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, data.data, data.len));
        if (written < 0)
            return error_errno(err, "write");
        span_take(&data, (size_t)written);
    }
    return 0;
}

int file_replace(const char *path, struct span content, mode_t mode, struct error *err) {
    AUTO_FREE char *random = id_new();
    AUTO_FREE char *draft = xasprintf("%s.%.8s", path, random);
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return error_errno(err, "create %s", path);
    if (fd_write_all(fd, content, err) < 0 || fchmod(fd, mode) < 0 || fsync(fd) < 0 ||
        rename(draft, path) < 0) {
        error_errno(err, "write %s", path);
        unlink(draft);
        return -1;
    }
    AUTO_CLOSE int parent = open(dirname(draft), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return parent < 0 || fsync(parent) < 0 ? error_errno(err, "sync %s", path) : 0;
}

int directory_make(const char *path, mode_t mode, struct error *err) {
    AUTO_FREE char *parent = xstrdup(path);
    for (char *slash = strchr(parent, '/'); slash && slash[1]; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(parent, 0755); /* a failure that matters shows below */
        *slash = '/';
    }
    return mkdir(path, mode) < 0 && errno != EEXIST ? error_errno(err, "create %s", path) : 0;
}

struct removal {
    dev_t device;
    int top;
    unsigned moved; /* subtrees that were too deep, and went to the top */
};

/* By descriptor, not by path as nftw does: whoever owns the tree can swap a folder for a link. */
static int remove_at(struct removal *removal, int parent, const char *name, int depth) {
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return 0;
    /* Only rmdir's EBUSY tells a bind mount of the same file system, such as a volume, from a
     * folder. */
    if (depth && unlinkat(parent, name, AT_REMOVEDIR) == 0)
        return 0;
    if (depth && errno == EBUSY)
        return -1;
    if (depth == MAX_DIRECTORY_DEPTH) {
        AUTO_FREE char *fresh = id_new();
        removal->moved += renameat(parent, name, removal->top, fresh) == 0;
        return 0;
    }
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return -1;
    struct stat status;
    if (fstat(fd, &status) == 0 && (!depth || status.st_dev == removal->device)) {
        removal->device = status.st_dev;
        removal->top = depth ? removal->top : fd;
        fchmod(fd, 0700);
        for (const struct dirent *entry; (entry = readdir(directory));)
            if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
                remove_at(removal, fd, entry->d_name, depth + 1);
    }
    closedir(directory);
    return unlinkat(parent, name, AT_REMOVEDIR);
}

int directory_remove(const char *path, struct error *err) {
    struct removal removal = {0};
    while (remove_at(&removal, AT_FDCWD, path, 0) < 0) {
        if (!removal.moved)
            return error_errno(err, "remove %s", path);
        removal.moved = 0;
    }
    return 0;
}

void descriptors_raise_limit(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}
