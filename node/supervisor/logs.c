#include "node/supervisor/logs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define READER_WAIT_MS 10000
#define READER_POLL_MS 10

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

static int open_file(struct task_log *log, struct error *err) {
    AUTO_FREE char *path = file_path(log, log->number);
    AUTO_FREE char *oldest = file_path(log, log->number - log->max_files);
    unlink(oldest);
    /* Without O_NONBLOCK, a FIFO that the task has put here would stop the supervisor. */
    log->file =
        open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0640);
    if (log->file < 0)
        return error_errno(err, "open %s", path);
    log->size = (size_t)lseek(log->file, 0, SEEK_END);
    return 0;
}

/* What a full disk refuses is dropped: the task must not stall on its logs. */
static void append(struct task_log *log, struct span data) {
    struct error err;
    while (data.len && (log->file >= 0 || open_file(log, &err) == 0)) {
        if (log->size >= log->max_size) {
            fd_close(&log->file);
            log->number++;
            continue;
        }
        ssize_t written = write(log->file, data.data, MIN(data.len, log->max_size - log->size));
        if (written <= 0)
            return;
        log->size += span_take(&data, (size_t)written).len;
    }
}

static ssize_t copy_piece(struct task_log *log) {
    static uint8_t piece[64 * KIB];
    ssize_t got = read(log->pipe, piece, sizeof(piece));
    append(log, span_of(piece, MAX(got, 0)));
    return got;
}

static void on_readable(void *ctx, int events) {
    struct task_log *log = ctx;
    if (copy_piece(log) == 0)
        watch_stop(&log->watch);
}

/* Its reader may be a moment late. */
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

/* Open for writing too, it has no end, so writers may come and go. */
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
    log->number = newest_number(log->stem);
    if (open_file(log, err) < 0)
        return -1;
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
    watch_stop(&log->watch);
    fd_close(&log->pipe);
    fd_close(&log->file);
    free(TAKE(log->stem));
}
