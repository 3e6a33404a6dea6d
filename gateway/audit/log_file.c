#include "gateway/audit/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

/* A pipe or a terminal has nothing to sync. */
static int sync_if_stored(int fd) {
    return fdatasync(fd) < 0 && errno != EINVAL ? -1 : 0;
}

int audit_file_open(struct audit_file *file, struct error *err) {
    fd_close(&file->fd);
    file->fd = open(file->path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0600);
    if (file->fd < 0)
        return error_errno(err, "%s", file->path);
    /* The name of a new file must survive a power cut too. */
    AUTO_FREE char *path = xstrdup(file->path);
    AUTO_CLOSE int folder = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0 && sync_if_stored(folder) < 0)
        return error_errno(err, "sync the folder of %s", file->path);
    char last;
    off_t size = lseek(file->fd, 0, SEEK_END);
    file->ends_midline = size > 0 && pread(file->fd, &last, 1, size - 1) == 1 && last != '\n';
    return 0;
}

static bool is_open_and_named(const struct audit_file *file) {
    struct stat status;
    return file->fd >= 0 && fstat(file->fd, &status) == 0 && status.st_nlink > 0;
}

/* Returns how much of `written` is whole lines. */
static size_t take_back_half_line(struct audit_file *file, struct span written) {
    const uint8_t *last_break = memrchr(written.data, '\n', written.len);
    size_t whole = last_break ? (size_t)(last_break - written.data) + 1 : 0;
    off_t excess = (off_t)(written.len - whole);
    file->ends_midline = excess && ftruncate(file->fd, lseek(file->fd, 0, SEEK_END) - excess) < 0;
    return whole;
}

int audit_file_append(struct audit_file *file, struct span lines, size_t *kept, struct error *err) {
    *kept = 0;
    if (!is_open_and_named(file) && audit_file_open(file, err) < 0)
        return -1;
    if (file->ends_midline && fd_write_all(file->fd, span_of_text("\n"), err) < 0)
        return error_wrap(err, "%s", file->path);
    file->ends_midline = false;
    while (*kept < lines.len) {
        ssize_t count = write(file->fd, lines.data + *kept, lines.len - *kept);
        if (count < 0 && errno != EINTR) {
            error_errno(err, "%s", file->path);
            *kept = take_back_half_line(file, span_of(lines.data, *kept));
            return -1;
        }
        *kept += (size_t)MAX(count, 0);
    }
    if (sync_if_stored(file->fd) == 0)
        return 0;
    *kept = 0;
    return error_errno(err, "sync %s", file->path);
}
