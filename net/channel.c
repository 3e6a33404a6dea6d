#include "net/channel.h"

static bool is_listening(const struct channel *channel) {
    return channel->events && !channel->paused && !channel->closed;
}

/* Returns what the owner left. */
static struct span offer(struct channel *channel, struct span data) {
    while (data.len && is_listening(channel)) {
        size_t used = channel->events->on_data(channel->ctx, data);
        if (!used)
            break;
        span_take(&data, used);
    }
    return data;
}

static void offer_unread(struct channel *channel) {
    /* Moved aside, because the owner may close the channel while it reads them. */
    struct buf bytes = channel->unread;
    channel->unread = (struct buf){0};
    size_t left = offer(channel, buf_span(&bytes)).len;
    buf_consume(&bytes, channel->closed ? bytes.len : bytes.len - left);
    channel->unread = bytes;
}

void channel_deliver(struct channel *channel, struct span data) {
    if (channel->unread.len) {
        buf_append(&channel->unread, data);
        offer_unread(channel);
        return;
    }
    data = offer(channel, data);
    if (!channel->closed)
        buf_append(&channel->unread, data);
}

static void on_wake(void *ctx) {
    struct channel *channel = ctx;
    offer_unread(channel);
    if (!channel->events || channel->closed || channel->wake.run)
        return;
    if (channel->failure && !channel->failure_reported) {
        channel->failure_reported = channel->end_reported = true;
        struct error failure = *channel->failure;
        channel->events->on_end(channel->ctx, &failure);
    } else if (channel->ended && !channel->end_reported && !channel->paused) {
        channel->end_reported = true;
        channel->events->on_end(channel->ctx, NULL);
    }
}

static void wake(struct channel *channel) {
    if (!channel->closed)
        defer(&channel->wake, on_wake, channel);
}

void channel_drained(struct channel *channel) {
    if (channel->events && channel->events->on_drained && !channel->closed)
        channel->events->on_drained(channel->ctx);
}

void channel_end(struct channel *channel) {
    channel->ended = true;
    wake(channel);
}

void channel_fail(struct channel *channel, const struct error *err) {
    if (channel->failure || channel->closed)
        return;
    channel->failure = NEW(struct error);
    *channel->failure = *err;
    wake(channel);
}

void channel_listen(struct channel *channel, const struct channel_events *events, void *ctx) {
    channel->events = events;
    channel->ctx = ctx;
    channel->end_reported = channel->failure_reported = false;
    channel_pause(channel, false);
    wake(channel);
}

void channel_write_parts(struct channel *channel, const struct span *parts, size_t count) {
    if (!channel->failure && !channel->closed)
        channel->ops->write(channel, parts, count);
}

void channel_write(struct channel *channel, struct span data) {
    channel_write_parts(channel, &data, 1);
}

size_t channel_queued(const struct channel *channel) {
    return channel->ops->queued(channel);
}

void channel_pause(struct channel *channel, bool paused) {
    if (channel->paused == paused || channel->closed)
        return;
    channel->paused = paused;
    channel->ops->pause_changed(channel);
    if (!paused)
        wake(channel);
}

struct span channel_peek(const struct channel *channel) {
    return buf_span(&channel->unread);
}

void channel_skip(struct channel *channel, size_t len) {
    buf_consume(&channel->unread, len);
}

void channel_close(struct channel *channel) {
    if (!channel || channel->closed)
        return;
    channel->closed = true;
    channel->paused = false;
    defer_cancel(&channel->wake);
    buf_clear(&channel->unread);
    free(TAKE(channel->failure));
    channel->ops->close(channel);
}

size_t spans_length(const struct span *parts, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += parts[i].len;
    return total;
}
