#include "gateway/audit/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "gateway/core/config.h"

#define STDOUT_PATIENCE_MS 5000

/* A pipe or a terminal has nothing to sync. */
static int sync_if_stored(int fd) {
    return fdatasync(fd) < 0 && errno != EINVAL ? -1 : 0;
}

int audit_file_open(struct audit_file *file, struct error *err) {
    fd_close(&file->fd);
    file->has_content = false;
    /* Not opened by name: that fails for the journal's socket, and for another user's pipe. */
    if (text_equal(file->path, AUDIT_TO_STDOUT))
        return (file->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) < 0
                   ? error_errno(err, "%s", file->path)
                   : 0;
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
    file->has_content = size > 0;
    file->ends_midline = size > 0 && pread(file->fd, &last, 1, size - 1) == 1 && last != '\n';
    return 0;
}

static size_t whole_lines_of(struct span text) {
    const uint8_t *last_break = memrchr(text.data, '\n', text.len);
    return last_break ? (size_t)(last_break - text.data) + 1 : 0;
}

static bool is_open_and_named(const struct audit_file *file) {
    struct stat status;
    return file->fd >= 0 && fstat(file->fd, &status) == 0 && status.st_nlink > 0;
}

bool audit_file_was_emptied(const struct audit_file *file) {
    struct stat status;
    return file->has_content && fstat(file->fd, &status) == 0 && S_ISREG(status.st_mode) &&
           !status.st_size;
}

void audit_file_read_tail(const struct audit_file *file, size_t limit, struct buf *out) {
    struct stat status;
    if (fstat(file->fd, &status) < 0 || !S_ISREG(status.st_mode) || !status.st_size)
        return;
    size_t len = MIN((size_t)status.st_size, limit);
    ssize_t got = pread(file->fd, buf_reserve(out, len), len, status.st_size - (off_t)len);
    out->len += (size_t)MAX(got, 0);
}

/* Removes a partly written last line. Returns how many bytes of `written` are left. */
static size_t truncate_partial_line(struct audit_file *file, struct span written) {
    size_t whole = whole_lines_of(written);
    off_t excess = (off_t)(written.len - whole);
    file->ends_midline = excess && ftruncate(file->fd, lseek(file->fd, 0, SEEK_END) - excess) < 0;
    return file->ends_midline ? written.len : whole;
}

static int write_to_file(struct audit_file *file, struct span lines, size_t *kept_bytes,
                         struct error *err) {
    while (*kept_bytes < lines.len) {
        ssize_t count = write(file->fd, lines.data + *kept_bytes, lines.len - *kept_bytes);
        if (count < 0 && errno != EINTR) {
            error_errno(err, "%s", file->path);
            *kept_bytes = truncate_partial_line(file, span_of(lines.data, *kept_bytes));
            return -1;
        }
        *kept_bytes += (size_t)MAX(count, 0);
    }
    return 0;
}

/* Others write there too, so nothing is taken back, and a line is one write where a pipe keeps that
 * together. A pipe that is ready takes so much without blocking. */
static int write_to_stdout(struct audit_file *file, struct span lines, size_t *kept_bytes,
                           struct error *err) {
    for (size_t sent = 0; sent < lines.len;) {
        size_t len = MIN(lines.len - sent, PIPE_BUF);
        const uint8_t *start = lines.data + sent, *line_end = memchr(start, '\n', len);
        int ready = poll(&(struct pollfd){file->fd, .events = POLLOUT}, 1, STDOUT_PATIENCE_MS);
        if (!ready)
            return error_set(err, ERR_FAILED, "nothing reads %s", file->path);
        ssize_t count =
            ready < 0 ? -1
                      : write(file->fd, start, line_end ? (size_t)(line_end - start) + 1 : len);
        if (count < 0 && errno != EINTR && errno != EAGAIN)
            return error_errno(err, "%s", file->path);
        if (count <= 0)
            continue;
        sent += (size_t)count;
        file->ends_midline = lines.data[sent - 1] != '\n';
        *kept_bytes = sent;
    }
    return 0;
}

static int write_lines(struct audit_file *file, struct span lines, size_t *kept_bytes,
                       struct error *err) {
    *kept_bytes = 0;
    return text_equal(file->path, AUDIT_TO_STDOUT) ? write_to_stdout(file, lines, kept_bytes, err)
                                                   : write_to_file(file, lines, kept_bytes, err);
}

int audit_file_append(struct audit_file *file, struct span lines, struct audit_appended *appended,
                      struct error *err) {
    *appended = (struct audit_appended){0};
    if (!is_open_and_named(file) && audit_file_open(file, err) < 0)
        return -1;
    size_t ignored;
    if (file->ends_midline && write_lines(file, span_of_text("\n"), &ignored, err) < 0) {
        file->ends_midline = true;
        return -1;
    }
    file->ends_midline = false;
    int result = write_lines(file, lines, &appended->kept_bytes, err);
    file->has_content |= appended->kept_bytes > 0;
    if (sync_if_stored(file->fd) < 0)
        return result < 0 ? -1 : error_errno(err, "sync %s", file->path);
    appended->durable_bytes = whole_lines_of(span_of(lines.data, appended->kept_bytes));
    return result;
}
