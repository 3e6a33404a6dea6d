#include "home/socket_source.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>

#include "base/file.h"
#include "base/loop.h"
#include "base/text.h"
#include "net/dial.h"

#define DIAL_TIMEOUT_MS 10000
/* The kernel would queue megabytes for a peer that does not read, and in a shim that counts towards
 * the task's memory. */
#define KERNEL_UNSENT_BYTES (64 * 1024)

struct socket_source {
    struct source source;
    struct dial *dial;
    uint16_t port; /* that is being dialled */
    int fd;
    struct watch watch;
    struct timer end;
    struct error failure; /* its code is 0 without one */
    bool paused, wants_write, input_ended, output_ended, is_hung_up;
};

static struct socket_source *socket_of(struct source *source) {
    return CONTAINER_OF(source, struct socket_source, source);
}

static void disconnect(struct socket_source *self) {
    if (self->dial)
        dial_cancel(TAKE(self->dial));
    if (self->fd >= 0 && (!self->input_ended || !self->output_ended))
        setsockopt(self->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    watch_stop(&self->watch);
    fd_close(&self->fd);
}

static void on_end(void *ctx) {
    struct socket_source *self = ctx;
    const struct source *source = &self->source;
    disconnect(self);
    if (self->failure.code)
        source->events->on_failure(source->ctx, &self->failure);
    else
        source->events->on_exit(source->ctx,
                                (struct exit_status){.code = self->is_hung_up ? 128 + SIGHUP : 0});
}

static void end_soon(struct socket_source *self) {
    disconnect(self);
    timer_start(&self->end, 0, on_end, self);
}

/* Call after every change of state. */
static void update_watch(struct socket_source *self) {
    if (self->fd >= 0 && self->input_ended && self->output_ended)
        end_soon(self);
    watch_set(&self->watch, (self->paused || self->output_ended ? 0 : WATCH_READ) |
                                (self->wants_write ? WATCH_WRITE : 0));
}

static void fail_with_errno(struct socket_source *self) {
    error_errno(&self->failure, "the forwarded connection broke");
    end_soon(self);
}

static void receive(struct socket_source *self) {
    static uint8_t bytes[SOCKET_READ_BYTES];
    const struct source *source = &self->source;
    ssize_t len = recv(self->fd, bytes, MIN(source->read_limit ?: SIZE_MAX, sizeof(bytes)), 0);
    if (len > 0) {
        source->events->on_output(source->ctx, STREAM_STDOUT, span_of(bytes, (size_t)len));
    } else if (len == 0) {
        self->output_ended = true;
        source->events->on_output_end(source->ctx, STREAM_STDOUT);
    } else if (errno != EAGAIN && errno != EINTR) {
        fail_with_errno(self);
    }
}

static void on_ready(void *ctx, int events) {
    struct socket_source *self = ctx;
    if (events & WATCH_READ)
        receive(self);
    if (events & WATCH_WRITE && self->fd >= 0) {
        self->wants_write = false;
        self->source.events->on_writable(self->source.ctx);
    }
    update_watch(self);
}

static size_t socket_write(struct source *source, struct span data) {
    struct socket_source *self = socket_of(source);
    ssize_t sent = self->fd < 0 ? 0 : send(self->fd, data.data, data.len, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        /* After EPIPE, what the peer sent can still be read. A reset is reported only once, so it
         * must fail here. */
        if (self->output_ended || errno != EPIPE)
            fail_with_errno(self);
        return data.len;
    }
    self->wants_write = (size_t)MAX(sent, 0) < data.len;
    update_watch(self);
    return (size_t)MAX(sent, 0);
}

static void socket_end_input(struct source *source) {
    struct socket_source *self = socket_of(source);
    self->input_ended = true;
    if (self->fd >= 0)
        shutdown(self->fd, SHUT_WR);
    update_watch(self);
}

static void socket_pause(struct source *source, bool paused) {
    socket_of(source)->paused = paused;
    update_watch(socket_of(source));
}

static void socket_resize(struct source *source, uint16_t rows, uint16_t columns) {
}

static void socket_hang_up(struct source *source) {
    struct socket_source *self = socket_of(source);
    self->is_hung_up = true;
    self->failure.code = 0;
    end_soon(self);
}

static void socket_close(struct source *source) {
    struct socket_source *self = socket_of(source);
    disconnect(self);
    timer_stop(&self->end);
    free_later(self);
}

static struct socket_source *socket_source_new(void) {
    static const struct source_ops ops = {
        socket_write,  socket_end_input,          socket_pause,
        socket_resize, .hang_up = socket_hang_up, .close = socket_close};
    struct socket_source *self = NEW(struct socket_source);
    *self = (struct socket_source){.source.ops = &ops, .fd = -1};
    return self;
}

static void attach(struct socket_source *self, int fd) {
    self->fd = fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
#ifdef TCP_NOTSENT_LOWAT
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){KERNEL_UNSENT_BYTES}, sizeof(int));
#endif
    if (!watch_start(&self->watch, fd, on_ready, self))
        fail_with_errno(self);
    else if (self->input_ended)
        socket_end_input(&self->source);
    update_watch(self);
}

struct source *socket_source_adopt(int fd) {
    struct socket_source *self = socket_source_new();
    attach(self, fd);
    return &self->source;
}

static void on_dialled(void *ctx, int fd, const struct error *err) {
    struct socket_source *self = ctx;
    self->dial = NULL;
    if (!err) {
        timer_stop(&self->end);
        self->failure.code = 0;
        attach(self, fd);
    } else {
        error_set(&self->failure, ERR_FAILED, "%s", err->message);
        end_soon(self);
    }
}

static struct socket_source *begin_dialling(uint16_t port) {
    struct socket_source *self = socket_source_new();
    self->port = port;
    timer_start(&self->end, port ? DIAL_TIMEOUT_MS : 0, on_end, self);
    if (port)
        error_set(&self->failure, ERR_FAILED, "connect to port %d: no answer in time", port);
    return self;
}

struct source *socket_source_dial(uint16_t port, const char *network) {
    struct socket_source *self = begin_dialling(port);
    if (port)
        self->dial = dial_loopback(port, network, on_dialled, self);
    return &self->source;
}

static void on_address_dialled(void *ctx, int fd, const struct error *err) {
    struct socket_source *self = ctx;
    if (err)
        self->dial = dial_loopback(self->port, NULL, on_dialled, self);
    else
        on_dialled(self, fd, NULL);
}

struct source *socket_source_dial_address(const char *ip, uint16_t port) {
    struct socket_source *self = begin_dialling(port);
    struct address address = {.port = port};
    text_copy(address.host, sizeof(address.host), ip);
    self->dial = dial_start(&address, NULL, on_address_dialled, self);
    return &self->source;
}
