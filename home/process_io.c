#include "home/process_io.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/file.h"

#define DEFAULT_PIPE_BYTES (64 * KIB)
#define BUSY_PIPE_BYTES (256 * KIB)
#define TERMINAL_READ_BYTES (4 * KIB)
/* More than the kernel keeps for a terminal, of which FIONREAD tells only a part. */
#define TERMINAL_HELD_BYTES (128 * KIB)
/* How long the command's children may keep its pipes open after it has ended. A terminal does not
 * wait: a shell's background job holds it open as a matter of course. */
#define OUTPUT_WAIT_MS 1500

static struct process_io *io_of(struct source *source) {
    return CONTAINER_OF(source, struct process_io, source);
}

static void end_close(struct stdio_end *end) {
    watch_stop(&end->watch);
    fd_close(&end->fd);
}

/* A larger pipe means fewer wake-ups, but counts against the user's quota and the task's memory.
 */
static void end_grow(struct stdio_end *end) {
    if (!end->grown && !end->io->tty && !end->io->source.read_limit)
        fcntl(end->fd, F_SETPIPE_SZ, (int)BUSY_PIPE_BYTES);
    end->grown = true;
}

void process_io_close(struct process_io *io) {
    io->state = PROCESS_IO_CLOSED;
    fd_close(&io->terminal_peer);
    timer_stop(&io->output_wait);
    for (int i = 0; i < STDIO_COUNT; i++)
        end_close(&io->ends[i]);
}

static void report_when_drained(struct process_io *io) {
    if (io->state == PROCESS_IO_OPEN || io->state == PROCESS_IO_CLOSED ||
        io->ends[STREAM_STDOUT].fd >= 0 || io->ends[STREAM_STDERR].fd >= 0)
        return;
    process_io_close(io);
    io->events->on_drained(&io->source);
}

static enum stream_id stream_of(const struct stdio_end *end) {
    return (enum stream_id)(end - end->io->ends);
}

static void finish_output(struct stdio_end *end) {
    if (end->fd < 0)
        return;
    end_close(end);
    const struct source *source = &end->io->source;
    source->events->on_output_end(source->ctx, stream_of(end));
    report_when_drained(end->io);
}

static void pass_output(struct stdio_end *end) {
    static uint8_t buffer[BUSY_PIPE_BYTES];
    const struct source *source = &end->io->source;
    size_t limit = end->io->tty ? TERMINAL_READ_BYTES : source->read_limit ?: sizeof(buffer);
    ssize_t got = read(end->fd, buffer, MIN(MIN(limit, sizeof(buffer)), end->left));
    if (got <= 0) {
        if (got == 0 || (errno != EAGAIN && errno != EINTR)) /* a terminal ends with EIO */
            finish_output(end);
        return;
    }
    end->left -= (size_t)got;
    if (end->io->events->on_output)
        end->io->events->on_output(&end->io->source);
    if ((size_t)got >= DEFAULT_PIPE_BYTES / 2)
        end_grow(end);
    source->events->on_output(source->ctx, stream_of(end), span_of(buffer, got));
}

/* Polling a terminal makes the kernel pass on what it still holds. */
static void finish_if_empty(struct stdio_end *end) {
    if (end->fd >= 0 && (!end->left || poll(&(struct pollfd){end->fd, POLLIN, 0}, 1, 0) == 0))
        finish_output(end);
}

static void on_readable(void *ctx, int events) {
    struct stdio_end *end = ctx;
    pass_output(end);
    if (end->io->state == PROCESS_IO_COLLECTING)
        finish_if_empty(end);
    watch_set(&end->watch, end->io->paused ? 0 : WATCH_READ);
}

/* All that the command wrote is in the kernel by now. What its children write later is dropped. */
static void on_output_wait_over(void *ctx) {
    struct process_io *io = ctx;
    io->state = PROCESS_IO_COLLECTING;
    for (struct stdio_end *end = &io->ends[STREAM_STDOUT]; end < io->ends + STDIO_COUNT; end++) {
        int held = TERMINAL_HELD_BYTES;
        if (end->fd >= 0 && !io->tty)
            ioctl(end->fd, FIONREAD, &held);
        end->left = (size_t)held;
        finish_if_empty(end);
    }
}

static void on_writable(void *ctx, int events) {
    struct process_io *io = ((struct stdio_end *)ctx)->io;
    watch_set(&io->ends[STREAM_STDIN].watch, 0);
    io->input_blocked = false;
    io->source.events->on_writable(io->source.ctx);
}

/* A terminal loses its session when the command exits, even if nobody reaps that. */
bool process_io_seems_exited(const struct process_io *io) {
    int output = io->ends[STREAM_STDOUT].fd;
    return io->tty ? tcgetsid(output) < 0 : output < 0 && io->ends[STREAM_STDERR].fd < 0;
}

size_t process_io_write(struct source *source, struct span data) {
    struct stdio_end *input = &io_of(source)->ends[STREAM_STDIN];
    if (input->fd < 0 || !data.len)
        return data.len;
    ssize_t taken = TEMP_FAILURE_RETRY(write(input->fd, data.data, data.len));
    if (taken < 0 && errno != EAGAIN) /* the command has closed its input */
        return data.len;
    if (taken < (ssize_t)data.len) {
        end_grow(input);
        input->io->input_blocked = true;
        watch_set(&input->watch, WATCH_WRITE);
    }
    return MAX(taken, 0);
}

void process_io_end_input(struct source *source) {
    struct process_io *io = io_of(source);
    if (!io->tty)
        end_close(&io->ends[STREAM_STDIN]);
}

void process_io_pause(struct source *source, bool paused) {
    struct process_io *io = io_of(source);
    io->paused = paused;
    watch_set(&io->ends[STREAM_STDOUT].watch, paused ? 0 : WATCH_READ);
    watch_set(&io->ends[STREAM_STDERR].watch, paused ? 0 : WATCH_READ);
}

void process_io_resize(struct source *source, uint16_t rows, uint16_t columns) {
    const struct process_io *io = io_of(source);
    struct winsize size = {.ws_row = rows ? rows : 24, .ws_col = columns ? columns : 80};
    if (io->terminal_peer >= 0)
        ioctl(io->terminal_peer, TIOCSWINSZ, &size);
}

static bool read_keys(struct source *source, struct terminal_keys *keys) {
    struct termios modes;
    if (tcgetattr(io_of(source)->terminal_peer, &modes) < 0 ||
        (modes.c_lflag & (ISIG | EXTPROC)) != ISIG)
        return false;
    bool quotes = modes.c_lflag & ICANON && modes.c_lflag & IEXTEN;
    *keys = (struct terminal_keys){{modes.c_cc[VINTR], modes.c_cc[VQUIT], modes.c_cc[VSUSP]},
                                   quotes ? modes.c_cc[VLNEXT] : 0,
                                   .discards = !(modes.c_lflag & NOFLSH)};
    return true;
}

/* The kernel looks at a key only once all before it fits into 4 KiB. Where it can, the key still
 * goes that way, which also echoes it and restarts stopped output. */
static void press(struct source *source, uint8_t key) {
    const struct process_io *io = io_of(source);
    int master = io->ends[STREAM_STDIN].fd;
    struct termios modes;
    if (tcgetattr(io->terminal_peer, &modes) < 0)
        return;
    /* Polling also makes the kernel act on an earlier key, which the flush would drop. */
    bool is_clear = poll(&(struct pollfd){io->terminal_peer, POLLIN, 0}, 1, 0) == 0;
    if (!(modes.c_lflag & NOFLSH))
        is_clear = tcflush(io->terminal_peer, TCIFLUSH) == 0;
    if (!is_clear || write(master, &key, 1) != 1)
        ioctl(master, TIOCSIG,
              key == modes.c_cc[VINTR]   ? SIGINT
              : key == modes.c_cc[VQUIT] ? SIGQUIT
                                         : SIGTSTP);
}

static int open_pipes(struct process_io *io, int child_fds[STDIO_COUNT], struct error *err) {
    for (int i = 0; i < STDIO_COUNT; i++) {
        int ends[2], writer_is_ours = i == STREAM_STDIN;
        if (pipe2(ends, O_CLOEXEC) < 0)
            return error_errno(err, "create a pipe");
        io->ends[i].fd = ends[writer_is_ours];
        child_fds[i] = ends[!writer_is_ours];
    }
    return 0;
}

static bool duplicate(int fd, int *copy) {
    *copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return *copy >= 0;
}

static int open_terminal(struct process_io *io, int terminals, const struct exec_spec *spec,
                         int child_fds[STDIO_COUNT], struct error *err) {
    static const struct terminal_ops ops = {read_keys, press};
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    int master = io->ends[STREAM_STDOUT].fd =
        terminals < 0 ? posix_openpt(flags) : openat(terminals, "ptmx", flags);
    if (master < 0 && errno == ENOSPC) /* whose text would blame a disk */
        return error_set(err, ERR_FULL,
                         "the node is out of terminals; a command without one can still run");
    if (master >= 0 && unlockpt(master) == 0)
        io->terminal_peer = ioctl(master, TIOCGPTPEER, flags);
    bool opened = io->terminal_peer >= 0 && duplicate(master, &io->ends[STREAM_STDIN].fd);
    for (int i = 0; i < STDIO_COUNT; i++)
        opened = opened && duplicate(io->terminal_peer, &child_fds[i]);
    if (!opened)
        return error_errno(err, "open a terminal");

    struct termios modes;
    if (tcgetattr(io->terminal_peer, &modes) == 0) {
        modes.c_iflag |= IUTF8; /* so that erasing takes a whole character */
        tcsetattr(io->terminal_peer, TCSANOW, &modes);
    }
    io->source.terminal = &ops;
    process_io_resize(&io->source, (uint16_t)spec->rows, (uint16_t)spec->columns);
    return 0;
}

int process_io_open(struct process_io *io, const struct exec_spec *spec, int terminals,
                    int child_fds[STDIO_COUNT], struct error *err) {
    io->tty = spec->tty;
    io->terminal_peer = -1;
    for (int i = 0; i < STDIO_COUNT; i++)
        io->ends[i] = (struct stdio_end){.io = io, .fd = -1, .left = SIZE_MAX};
    return spec->tty ? open_terminal(io, terminals, spec, child_fds, err)
                     : open_pipes(io, child_fds, err);
}

void process_io_start(struct process_io *io) {
    for (int i = 0; i < STDIO_COUNT; i++) {
        struct stdio_end *end = &io->ends[i];
        if (end->fd >= 0)
            watch_start(&end->watch, end->fd, i == STREAM_STDIN ? on_writable : on_readable, end);
    }
    process_io_pause(&io->source, false);
}

void process_io_drain(struct process_io *io) {
    io->state = PROCESS_IO_DRAINING;
    fd_close(&io->terminal_peer);
    end_close(&io->ends[STREAM_STDIN]);
    timer_start(&io->output_wait, io->tty ? 0 : OUTPUT_WAIT_MS, on_output_wait_over, io);
    if (io->input_blocked)
        on_writable(&io->ends[STREAM_STDIN], WATCH_WRITE);
    report_when_drained(io);
}
