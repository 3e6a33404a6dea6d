/* Turns Nomad's stream of a task's log into frames. */
#include "base/base64.h"
#include "gateway/backend/nomad/backend_private.h"
#include "rpc/wire.h"
#include "stream/log_feed.h"
#include "stream/native.h"
#include "stream/nomad/messages.h"

#define FIRST_MESSAGE_TIMEOUT_MS 30000

struct relay {
    struct log_feed feed;
    struct channel *stream;
    struct rpc_stream_reader reader;
    struct timer timeout;
    bool follows;
    size_t unparsed;
};

static void relay_close(void *ctx, const struct error *err) {
    struct relay *relay = ctx;
    log_feed_close(&relay->feed, err);
    channel_close(relay->stream);
    timer_stop(&relay->timeout);
    free_later(relay);
}

static void on_done(void *ctx) {
    relay_close(ctx, NULL);
}

static void on_writable(void *ctx) {
    channel_pause(((struct relay *)ctx)->stream, false);
}

static void on_timeout(void *ctx) {
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "Nomad did not answer in time");
    relay_close(ctx, &err);
}

static int take_message(struct relay *relay, const json_t *message, struct error *err) {
    if (nomad_message_error(message, err) < 0)
        return -1;
    json_auto_t *frame = json_loads(json_text_at(message, "Payload"), 0, NULL);
    AUTO_BUF struct buf data = {0};
    if (!frame || !base64_decode(&data, span_of_text(json_text_at(frame, "Data"))))
        return error_set(err, ERR_PROTOCOL, "a message from Nomad is not a piece of a log");
    timer_stop(&relay->timeout);
    int64_t start = MAX(json_int_at(frame, "Offset"), 0) - (int64_t)data.len;
    log_feed_send(&relay->feed, json_text_at(frame, "File"), start, buf_span(&data));
    channel_pause(relay->stream, !log_feed_has_room(&relay->feed));
    return 0;
}

static size_t on_data(void *ctx, struct span data) {
    struct relay *relay = ctx;
    json_auto_t *message = NULL;
    struct error err;
    ssize_t used = rpc_stream_read(&relay->reader, data, &message, &err);
    relay->unparsed = used ? 0 : data.len;
    if (used < 0 || (message && take_message(relay, message, &err) < 0))
        relay_close(relay, &err);
    return (size_t)MAX(used, 0);
}

/* Nomad never ends a log that is followed, unless it has lost the node. */
static void on_end(void *ctx, const struct error *cause) {
    struct relay *relay = ctx;
    struct error err;
    timer_stop(&relay->timeout);
    if (relay->feed.has_ended)
        return;
    if (!cause && relay->reader.is_acknowledged && !relay->unparsed && !relay->follows) {
        log_feed_end(&relay->feed);
        return;
    }
    error_set(&err, ERR_UNAVAILABLE, "Nomad cut the log short%s%s", cause ? ": " : "",
              cause ? cause->message : "");
    relay_close(relay, &err);
}

struct frame_stream *nomad_log_stream(struct rpc_peer *nomad, json_t *args, bool follows) {
    static const struct channel_events events = {.on_data = on_data, .on_end = on_end};
    struct frame_stream *ends[2];
    frame_stream_pair(ends);
    struct relay *relay = NEW(struct relay);
    relay->stream = rpc_open_stream(nomad, NOMAD_LOGS_METHOD, args);
    json_decref(args);
    relay->reader.unpacker.limit = NOMAD_MAX_MESSAGE_BYTES;
    relay->follows = follows;
    channel_listen(relay->stream, &events, relay);
    timer_start(&relay->timeout, FIRST_MESSAGE_TIMEOUT_MS, on_timeout, relay);
    log_feed_init(&relay->feed, ends[1], on_writable, on_done, relay);
    return ends[0];
}
