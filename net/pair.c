#include "net/pair.h"

struct end {
    struct channel channel;
    struct end *other; /* NULL once that is closed */
    struct buf incoming;
    struct deferred deliver;
};

static struct end *end_of(const struct channel *channel) {
    return CONTAINER_OF(channel, struct end, channel);
}

static void on_deliver(void *ctx) {
    struct end *end = ctx;
    if (end->channel.paused)
        return;
    AUTO_BUF struct buf bytes = end->incoming;
    end->incoming = (struct buf){0};
    channel_deliver(&end->channel, buf_span(&bytes));
    if (end->other)
        channel_drained(&end->other->channel);
    else if (!end->incoming.len)
        channel_end(&end->channel);
}

static void pair_write(struct channel *channel, const struct span *parts, size_t count) {
    struct end *other = end_of(channel)->other;
    for (size_t i = 0; other && i < count; i++) {
        buf_append(&other->incoming, parts[i]);
        defer(&other->deliver, on_deliver, other);
    }
}

static size_t pair_queued(const struct channel *channel) {
    const struct end *other = end_of(channel)->other;
    return other ? other->incoming.len : 0;
}

static void pair_pause_changed(struct channel *channel) {
    defer(&end_of(channel)->deliver, on_deliver, end_of(channel));
}

static void pair_close(struct channel *channel) {
    struct end *end = end_of(channel), *other = TAKE(end->other);
    if (other) {
        other->other = NULL;
        defer(&other->deliver, on_deliver, other);
    }
    defer_cancel(&end->deliver);
    buf_clear(&end->incoming);
    free_later(end);
}

void channel_pair(struct channel *ends[2]) {
    static const struct channel_ops ops = {pair_write, pair_queued, pair_pause_changed, pair_close};
    struct end *first = NEW(struct end), *second = NEW(struct end);
    *first = (struct end){.channel.ops = &ops, .other = second};
    *second = (struct end){.channel.ops = &ops, .other = first};
    ends[0] = &first->channel;
    ends[1] = &second->channel;
}

void channel_pair_break(struct channel *channel, const struct error *err) {
    struct end *other = end_of(channel)->other;
    channel_close(channel);
    if (!other)
        return;
    on_deliver(other);
    channel_fail(&other->channel, err);
}
