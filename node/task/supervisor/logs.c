#include "node/task/supervisor/logs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define READER_WAIT_MS 10000
#define READER_POLL_MS 10
#define PIECE_BYTES (64 * KIB)
#define MARKS_BYTES 512 /* room for the two lines of a gap */
#define RESERVE_STEP_BYTES (4 * KIB)
#define RETRY_MS 1000

static int64_t newest_number(const char *stem) {
    AUTO_FREE char *folder = xstrdup(stem);
    const char *name = strrchr(stem, '/') + 1;
    DIR *files = opendir(dirname(folder));
    if (!files)
        return 0;
    int64_t newest = 0, number;
    for (const struct dirent *entry; (entry = readdir(files));) {
        const char *suffix = text_after(entry->d_name, name);
        if (suffix && text_to_int(suffix, 0, INT64_MAX / 2, &number))
            newest = MAX(newest, number);
    }
    closedir(files);
    return newest;
}

static char *file_path(const struct task_log *log, int64_t number) {
    return xasprintf("%s%lld", log->stem, (long long)number);
}

/* Makes sure that `len` more bytes fit, and the marks of a gap after them. */
static bool reserve(struct task_log *log, size_t len) {
    size_t end = log->size + len + MARKS_BYTES;
    if (end <= log->reserved)
        return true;
    end += RESERVE_STEP_BYTES - 1 - (end - 1) % RESERVE_STEP_BYTES;
    if (fallocate(log->file, FALLOC_FL_KEEP_SIZE, (off_t)log->size, (off_t)(end - log->size)) < 0)
        return errno != ENOSPC && errno != EDQUOT; /* some file systems cannot reserve */
    log->reserved = end;
    return true;
}

/* After a failure, with errno set, the file before stays open to take the marks. */
static bool open_file(struct task_log *log, int64_t number) {
    AUTO_FREE char *path = file_path(log, number);
    AUTO_FREE char *oldest = file_path(log, number - log->max_files);
    unlink(oldest);
    /* Without O_NONBLOCK, a FIFO that the task has put here would stop the supervisor. */
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
    if (fd < 0)
        return false;
    fd_close(&log->file);
    log->file = fd;
    log->number = number;
    log->size = log->reserved = (size_t)MAX(lseek(fd, 0, SEEK_END), 0);
    reserve(log, 0);
    return true;
}

/* Takes from `data` what it has written. Fails with errno set. */
static bool write_some(struct task_log *log, struct span *data, size_t limit) {
    ssize_t written = write(log->file, data->data, MIN(data->len, limit));
    log->size += span_take(data, (size_t)MAX(written, 0)).len;
    return written > 0;
}

/* A mark is never split between two files, and so may take one past its size. */
static bool write_mark(struct task_log *log, const char *text) {
    AUTO_FREE char *line = xasprintf("\n[orch: %s: %s]\n", text, strerror(log->cause));
    struct span rest = span_of_text(line);
    return write_some(log, &rest, rest.len) && !rest.len;
}

static void mark_end_of_gap(struct task_log *log) {
    AUTO_FREE char *text = xasprintf("%" PRIu64 " bytes of output were dropped", log->dropped);
    if (write_mark(log, text))
        log->dropped = 0;
}

static bool rotate_if_full(struct task_log *log) {
    while (log->size >= log->max_size)
        if (!open_file(log, log->number + 1))
            return false;
    return true;
}

/* For a file system that cannot reserve space. If it reports no size, assume that there is space.
 */
static bool has_free_space(const struct task_log *log, size_t len) {
    struct statvfs disk;
    return fstatvfs(log->file, &disk) < 0 || !disk.f_blocks || disk.f_bfree * disk.f_frsize >= len;
}

/* The gap ends only once a whole piece fits, or a nearly full disk would fill with marks. */
static void try_to_end_gap(struct task_log *log) {
    const size_t len = MARKS_BYTES + PIECE_BYTES;
    if (log->dropped && rotate_if_full(log) && has_free_space(log, len) && reserve(log, len))
        mark_end_of_gap(log);
}

/* The task may write nothing more for a long time. */
static void on_retry(void *ctx) {
    struct task_log *log = ctx;
    try_to_end_gap(log);
    if (log->dropped)
        timer_start(&log->retry, RETRY_MS, on_retry, log);
}

static void append(struct task_log *log, struct span data) {
    try_to_end_gap(log);
    while (data.len && !log->dropped) {
        if (rotate_if_full(log) && reserve(log, MIN(data.len, log->max_size - log->size)) &&
            write_some(log, &data, log->max_size - log->size))
            continue;
        log->cause = errno;
        write_mark(log, "output is being dropped");
        timer_start(&log->retry, RETRY_MS, on_retry, log);
        break;
    }
    log->dropped += data.len;
}

static ssize_t copy_piece(struct task_log *log) {
    static uint8_t piece[PIECE_BYTES];
    ssize_t got = read(log->pipe, piece, sizeof(piece));
    append(log, span_of(piece, MAX(got, 0)));
    return got;
}

static void on_readable(void *ctx, int events) {
    struct task_log *log = ctx;
    if (copy_piece(log) == 0)
        watch_stop(&log->watch);
}

/* Retries, because the FIFO's reader may open it a moment later. */
static int open_for_writing(const char *fifo, struct error *err) {
    int fd;
    for (int tries = 0; (fd = open(fifo, O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC)) < 0;) {
        if (errno != ENXIO || ++tries > READER_WAIT_MS / READER_POLL_MS)
            return error_errno(err, "open %s", fifo);
        poll(NULL, 0, READER_POLL_MS);
    }
    fcntl(fd, F_SETFL, 0);
    return fd;
}

/* The FIFO is opened for writing too, so that it never reads as ended when writers come and go. */
static int make_fifo(const char *fifo, int ends[2]) {
    if (mkfifo(fifo, 0600) < 0 || (ends[0] = open(fifo, O_RDWR | O_CLOEXEC)) < 0)
        return -1;
    return ends[1] = fcntl(ends[0], F_DUPFD_CLOEXEC, 0);
}

int task_log_open(struct task_log *log, const struct task_launch *launch, const char *stream,
                  const char *fifo, struct error *err) {
    if (*fifo && launch->command.count)
        return open_for_writing(fifo, err);
    *log = (struct task_log){
        .stem = xasprintf("%s%s.", launch->log_prefix, stream),
        .max_files = launch->log_files,
        .max_size = (size_t)launch->log_file_mb * MIB,
        .pipe = -1,
        .file = -1,
    };
    int64_t number = newest_number(log->stem);
    if (!open_file(log, number))
        return error_errno(err, "open %s%" PRId64, log->stem, number);
    int ends[2];
    if ((*fifo ? make_fifo(fifo, ends) : pipe2(ends, O_CLOEXEC)) < 0)
        return error_errno(err, "create a pipe");
    log->pipe = ends[0];
    watch_start(&log->watch, log->pipe, on_readable, log);
    watch_set(&log->watch, WATCH_READ);
    return ends[1];
}

void task_log_close(struct task_log *log) {
    if (!log->stem)
        return;
    int left = 0;
    ioctl(log->pipe, FIONREAD, &left);
    for (ssize_t got; left > 0 && (got = copy_piece(log)) > 0;)
        left -= (int)got;
    if (log->dropped)
        mark_end_of_gap(log);
    timer_stop(&log->retry);
    watch_stop(&log->watch);
    fd_close(&log->pipe);
    fd_close(&log->file);
    free(TAKE(log->stem));
}
