#include "net/tls_channel.h"

#include "net/cipher.h"

#define PIECE_BYTES (128 * KIB)

struct tls_channel {
    struct channel channel;
    struct channel *carrier;
    struct cipher cipher;
    struct buf wire;
    struct deferred flush;
};

static struct tls_channel *self_of(const struct channel *channel) {
    return CONTAINER_OF(channel, struct tls_channel, channel);
}

static void flush(void *ctx) {
    struct tls_channel *self = ctx;
    cipher_flush(&self->cipher);
    if (self->wire.len)
        channel_write(self->carrier, buf_span(&self->wire));
    buf_clear(&self->wire);
}

static size_t on_data(void *ctx, struct span data) {
    static uint8_t plain[PIECE_BYTES + TLS_RECORD_BYTES];
    struct tls_channel *self = ctx;
    struct channel *channel = &self->channel;
    if (channel->failure || self->cipher.peer_finished)
        return data.len;
    struct span records = span_take(&data, PIECE_BYTES);
    bool was_established = self->cipher.established;
    struct error err;
    size_t len;
    int result = cipher_decrypt(&self->cipher, records, plain, &len, &err);
    flush(self);
    if (self->cipher.established && !was_established && channel->events && channel->events->on_open)
        channel->events->on_open(channel->ctx);
    if (self->cipher.established)
        channel_deliver(channel, span_of(plain, len));
    if (result < 0)
        channel_fail(channel, &err);
    else if (self->cipher.peer_finished)
        channel_end(channel);
    return records.len;
}

static void on_end(void *ctx, const struct error *err) {
    struct tls_channel *self = ctx;
    if (err)
        channel_fail(&self->channel, err);
    else
        channel_end(&self->channel);
}

static void on_drained(void *ctx) {
    struct tls_channel *self = ctx;
    if (!self->wire.len && !self->cipher.plain.len)
        channel_drained(&self->channel);
}

static void write_parts(struct channel *channel, const struct span *parts, size_t count) {
    struct tls_channel *self = self_of(channel);
    for (size_t i = 0; i < count; i++)
        cipher_encrypt(&self->cipher, parts[i]);
    defer(&self->flush, flush, self);
}

static size_t queued(const struct channel *channel) {
    const struct tls_channel *self = self_of(channel);
    return self->cipher.plain.len + self->wire.len + channel_queued(self->carrier);
}

static void pause_changed(struct channel *channel) {
    channel_pause(self_of(channel)->carrier, channel->paused);
}

static void close_channel(struct channel *channel) {
    struct tls_channel *self = self_of(channel);
    defer_cancel(&self->flush);
    cipher_finish(&self->cipher);
    flush(self);
    cipher_deinit(&self->cipher);
    channel_close(self->carrier);
    free_later(self);
}

struct channel *tls_channel_new(struct channel *carrier, SSL_CTX *context,
                                const char *server_name) {
    static const struct channel_ops ops = {write_parts, queued, pause_changed, close_channel};
    static const struct channel_events events = {on_data, on_end, .on_drained = on_drained};
    struct tls_channel *self = NEW(struct tls_channel);
    self->channel.ops = &ops;
    self->carrier = carrier;
    cipher_init(&self->cipher, context, server_name, NULL, &self->wire);
    channel_listen(carrier, &events, self);
    flush(self);
    return &self->channel;
}
