#include "home/descriptor_channel.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/file.h"

#define READ_BYTES (128 * KIB)
#define UNCOPIED_BYTES (16 * KIB) /* a write this long is not worth joining with others */
#define MAX_PARTS 8

struct descriptors {
    struct channel channel;
    int input, output;
    struct watch readable, writable;
    struct buf queue;
    struct deferred flush;
    uint64_t linger_ms;
    struct timer linger;
};

static struct descriptors *descriptors_of(const struct channel *channel) {
    return CONTAINER_OF(channel, struct descriptors, channel);
}

static void close_input(struct descriptors *self) {
    watch_stop(&self->readable);
    fd_close(&self->input);
}

static void close_output(struct descriptors *self) {
    watch_stop(&self->writable);
    fd_close(&self->output);
    buf_clear(&self->queue);
    defer_cancel(&self->flush);
}

static void release(void *ctx) {
    struct descriptors *self = ctx;
    close_input(self);
    close_output(self);
    timer_stop(&self->linger);
    free_later(self);
}

/* Also after the channel is closed: a socket that is closed with unread input resets its peer. */
static void on_readable(void *ctx, int events) {
    static uint8_t bytes[READ_BYTES];
    struct descriptors *self = ctx;
    ssize_t len = read(self->input, bytes, sizeof(bytes));
    if (len == 0 || (len < 0 && errno != EAGAIN && errno != EINTR)) {
        close_input(self);
        channel_end(&self->channel);
        return;
    }
    watch_set(&self->readable, self->channel.paused ? 0 : WATCH_READ);
    if (len > 0 && !self->channel.closed)
        channel_deliver(&self->channel, span_of(bytes, (size_t)len));
}

/* A peer that no longer reads may have left something to read, so only the input ends a channel. */
static void flush(void *ctx) {
    struct descriptors *self = ctx;
    ssize_t sent = write(self->output, buf_span(&self->queue).data, self->queue.len);
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        close_output(self);
    else
        buf_consume(&self->queue, (size_t)MAX(sent, 0));
    watch_set(&self->writable, self->queue.len ? WATCH_WRITE : 0);
    if (self->queue.len)
        return;
    if (self->channel.closed)
        release(self);
    else
        channel_drained(&self->channel);
}

static void on_writable(void *ctx, int events) {
    flush(ctx);
}

static size_t write_at_once(const struct descriptors *self, const struct span *parts,
                            size_t count) {
    struct iovec vectors[MAX_PARTS];
    if (self->queue.len || count > MAX_PARTS || spans_length(parts, count) < UNCOPIED_BYTES)
        return 0;
    for (size_t i = 0; i < count; i++)
        vectors[i] = (struct iovec){(void *)parts[i].data, parts[i].len};
    ssize_t sent = writev(self->output, vectors, (int)count);
    return (size_t)MAX(sent, 0);
}

static void descriptors_write(struct channel *channel, const struct span *parts, size_t count) {
    struct descriptors *self = descriptors_of(channel);
    if (self->output < 0)
        return;
    size_t sent = write_at_once(self, parts, count);
    for (size_t i = 0; i < count; i++) {
        struct span rest = parts[i];
        sent -= span_take(&rest, sent).len;
        buf_append(&self->queue, rest);
    }
    if (self->queue.len && !self->writable.events)
        defer(&self->flush, flush, self);
}

static size_t descriptors_queued(const struct channel *channel) {
    return descriptors_of(channel)->queue.len;
}

static void descriptors_pause_changed(struct channel *channel) {
    watch_set(&descriptors_of(channel)->readable, channel->paused ? 0 : WATCH_READ);
}

static void descriptors_close(struct channel *channel) {
    struct descriptors *self = descriptors_of(channel);
    descriptors_pause_changed(channel);
    if (self->queue.len)
        timer_start(&self->linger, self->linger_ms, release, self);
    else
        release(self);
}

struct channel *descriptor_channel_new(int input, int output, uint64_t linger_ms) {
    static const struct channel_ops ops = {descriptors_write, descriptors_queued,
                                           descriptors_pause_changed, descriptors_close};
    struct descriptors *self = NEW(struct descriptors);
    *self = (struct descriptors){{.ops = &ops}, input, output, .linger_ms = linger_ms};
    if (!watch_start(&self->readable, input, on_readable, self) ||
        !watch_start(&self->writable, output, on_writable, self))
        channel_fail(&self->channel,
                     &(struct error){ERR_FAILED, "a descriptor is neither a pipe nor a socket"});
    watch_set(&self->readable, WATCH_READ);
    return &self->channel;
}
