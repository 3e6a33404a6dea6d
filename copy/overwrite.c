#include "copy/overwrite.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/file.h"
#include "copy/copy.h"
#include "copy/holes.h"

static int clear_range(int fd, int64_t start, int64_t end) {
#ifdef FALLOC_FL_PUNCH_HOLE
    if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, end - start) == 0)
        return 0;
#endif
    return lseek(fd, start, SEEK_SET) < 0 ? -1 : zeros_write(fd, end - start);
}

static int copy_extent(int to, int from, struct extent data) {
    AUTO_FREE uint8_t *block = xmalloc(COPY_BLOCK_BYTES);
    struct error ignored;
    if (lseek(to, data.start, SEEK_SET) < 0)
        return -1;
    for (int64_t at = data.start, len; at < data.end; at += len) {
        errno = EIO; /* if the file ends early */
        len = pread(from, block, (size_t)MIN(data.end - at, (int64_t)COPY_BLOCK_BYTES), at);
        if (len <= 0 || fd_write_all(to, span_of(block, (size_t)len), &ignored) < 0)
            return -1;
    }
    return 0;
}

static int copy_range(int to, int from, struct extent range, bool has_old_bytes) {
    for (int64_t at = range.start; at < range.end;) {
        struct extent data = extent_next(from, at, range.end);
        if ((has_old_bytes && data.start > at && clear_range(to, at, data.start) < 0) ||
            copy_extent(to, from, data) < 0)
            return -1;
        at = data.end;
    }
    return 0;
}

/* What lies past the old end goes first: it needs new room, and can be taken back. */
static int replace_bytes(int to, int from, int64_t old_size, int64_t size) {
    if (copy_range(to, from, (struct extent){old_size, size}, false) < 0) {
        int cause = errno;
        if (ftruncate(to, old_size) == 0)
            errno = cause;
        return -1;
    }
    if (copy_range(to, from, (struct extent){0, MIN(old_size, size)}, true) < 0)
        return -1;
    return ftruncate(to, size);
}

int overwrite_file(int to, int from) {
    struct stat old, new;
    if (fstat(to, &old) < 0 || fstat(from, &new) < 0)
        return -1;
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    int result = replace_bytes(to, from, old.st_size, new.st_size);
    if (result == 0) /* only its owner may */
        futimens(to, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, new.st_mtim});
    sigprocmask(SIG_SETMASK, &before, NULL);
    return result;
}
