#include "cli/exec/stdio.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <termios.h>
#include <unistd.h>

#include "base/file.h"

#define BULK_BYTES ((ssize_t)(32 * KIB))
#define BUSY_PIPE_BYTES ((int)(256 * KIB))

/* Non-blocking mode belongs to the open file. A terminal, and on Linux a pipe, can be opened anew
 * to get one of our own. Of another user's, only the controlling terminal can. */
static int open_own(int fd, bool is_pipe) {
    int flags = (fcntl(fd, F_GETFL) & O_ACCMODE) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    if (is_pipe) {
        AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
        return open(path, flags);
    }
    if (!isatty(fd) || ptsname(fd)) /* reopening a master would make a new one */
        return -1;
    const char *name = ttyname(fd);
    int own = name ? open(name, flags) : -1;
    return own < 0 && tcgetsid(fd) == getsid(0) ? open("/dev/tty", flags) : own;
}

void stdio_file_open(struct stdio_file *file, int fd, watch_fn *ready, void *ctx) {
    struct stat status;
    mode_t mode = fstat(fd, &status) == 0 ? status.st_mode : 0;
    *file = (struct stdio_file){
        open_own(fd, S_ISFIFO(mode)), {.ready = ready, .ctx = ctx}, .is_pipe = S_ISFIFO(mode)};
    if (file->fd >= 0) {
        watch_start(&file->watch, file->fd, ready, ctx);
        return;
    }
    file->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    file->kind = S_ISSOCK(mode)                    ? STDIO_SOCKET
                 : S_ISFIFO(mode) || S_ISCHR(mode) ? STDIO_SHARED
                                                   : STDIO_OWN;
    if (S_ISSOCK(mode) || S_ISFIFO(mode) || isatty(fd))
        watch_start_shared(&file->watch, &file->fd, ready, ctx);
}

void stdio_file_close(struct stdio_file *file) {
    watch_stop(&file->watch);
    fd_close(&file->fd);
}

void stdio_open(struct stdio_file files[3], watch_fn *const ready[3], void *ctx) {
    for (int fd = 0; fd < 3; fd++)
        stdio_file_open(&files[fd], fd, ready[fd], ctx);
}

void stdio_close(struct stdio_file files[3]) {
    for (int fd = 0; fd < 3; fd++)
        stdio_file_close(&files[fd]);
}

static bool is_ready(struct stdio_file *file, short event) {
    if (poll(&(struct pollfd){file->fd, .events = event}, 1, 0) > 0)
        return true;
    /* Only now is it known that this device can be watched, as /dev/null cannot. */
    if (!file->watch.handle)
        watch_start_shared(&file->watch, &file->fd, file->watch.ready, file->watch.ctx);
    errno = EAGAIN;
    return false;
}

/* A pipe that carries bulk wakes both its ends less often if it is larger. */
static void grow_if_busy(struct stdio_file *file, ssize_t moved) {
    if (!file->is_pipe || file->has_grown || moved < BULK_BYTES)
        return;
    file->has_grown = true;
#ifdef F_SETPIPE_SZ
    if (fcntl(file->fd, F_GETPIPE_SZ) < BUSY_PIPE_BYTES)
        fcntl(file->fd, F_SETPIPE_SZ, BUSY_PIPE_BYTES);
#endif
}

static ssize_t read_some(struct stdio_file *file, void *bytes, size_t len) {
    if (file->kind == STDIO_SOCKET)
        return recv(file->fd, bytes, len, MSG_DONTWAIT);
    return file->kind == STDIO_OWN || is_ready(file, POLLIN) ? read(file->fd, bytes, len) : -1;
}

ssize_t stdio_read(struct stdio_file *file, void *bytes, size_t len) {
    ssize_t got = read_some(file, bytes, len);
    grow_if_busy(file, got);
    return got;
}

ssize_t stdio_write(struct stdio_file *file, struct span data) {
    grow_if_busy(file, (ssize_t)data.len);
    if (file->kind == STDIO_SOCKET)
        return send(file->fd, data.data, data.len, MSG_DONTWAIT);
    if (file->kind == STDIO_OWN)
        return write(file->fd, data.data, data.len);
#ifdef RWF_NOWAIT
    ssize_t len = file->is_pipe ? pwritev2(file->fd, &(struct iovec){(void *)data.data, data.len},
                                           1, -1, RWF_NOWAIT)
                                : -1;
    if (file->is_pipe && (len >= 0 || errno == EAGAIN || errno == EPIPE))
        return len;
#endif
    /* Readiness promises no more room than this. */
    size_t room = file->watch.handle ? PIPE_BUF : data.len;
    return is_ready(file, POLLOUT) ? write(file->fd, data.data, MIN(data.len, room)) : -1;
}
