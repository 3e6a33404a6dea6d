#include "stream/log_feed.h"

#include "base/record.h"

#define WINDOW_BYTES MIB

bool log_feed_has_room(const struct log_feed *feed) {
    return outbox_window_left(&feed->outbox);
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct log_feed *feed = ctx;
    struct error ignored;
    if (frame->type != FRAME_ACK)
        return;
    if (outbox_acknowledge(&feed->outbox, frame->offset, &ignored) < 0 ||
        (feed->has_ended && outbox_is_empty(&feed->outbox)))
        feed->on_done(feed->ctx);
    else if (!feed->has_ended && log_feed_has_room(feed))
        feed->on_writable(feed->ctx);
}

static void on_end(void *ctx, const struct error *err) {
    struct log_feed *feed = ctx;
    feed->on_done(feed->ctx);
}

void log_feed_init(struct log_feed *feed, struct frame_stream *frames, callback_fn *on_writable,
                   callback_fn *on_done, void *ctx) {
    static const struct frame_stream_events events = {.on_frame = on_frame, .on_end = on_end};
    *feed = (struct log_feed){.frames = frames,
                              .outbox.max_window = WINDOW_BYTES,
                              .on_writable = on_writable,
                              .on_done = on_done,
                              .ctx = ctx};
    frame_stream_listen(frames, &events, feed);
}

static void start(struct log_feed *feed) {
    json_auto_t *fields =
        feed->source.is_plain ? json_pack("{sb}", "PlainText", true) : json_object();
    if (!feed->has_started)
        frame_stream_send_fields(feed->frames, FRAME_STARTED, fields);
    feed->has_started = true;
}

static void send_counted(struct log_feed *feed, struct frame frame) {
    outbox_add(&feed->outbox, &frame);
    frame_stream_send(feed->frames, &frame);
}

static json_t *describe_place(const struct log_feed *feed, const char *file, int64_t offset) {
    json_t *place = json_pack("{sI}", "Offset", (json_int_t)offset);
    json_set_text(place, "File", file);
    if (feed->source.file_number)
        json_object_set_new(place, "FileNumber", json_integer(*feed->source.file_number));
    if (feed->source.end)
        json_object_set_new(place, "End", json_integer(*feed->source.end));
    return place;
}

void log_feed_tell(struct log_feed *feed, const char *file, int64_t offset, const char *event) {
    json_auto_t *place = describe_place(feed, file, offset);
    json_set_text(place, "FileEvent", event);
    start(feed);
    frame_stream_send_fields(feed->frames, FRAME_NOTICE, place);
}

void log_feed_send(struct log_feed *feed, const char *file, int64_t offset, struct span data) {
    bool is_first_place = feed->source.file_number && !feed->has_started;
    start(feed);
    if (!data.len && !is_first_place)
        return;
    json_auto_t *place = describe_place(feed, file, offset);
    frame_stream_send_fields(feed->frames, FRAME_NOTICE, place);
    while (data.len)
        send_counted(feed, (struct frame){FRAME_DATA, .stream = STREAM_STDOUT,
                                          .data = span_take(&data, FRAME_DATA_BYTES)});
}

void log_feed_end(struct log_feed *feed) {
    start(feed);
    feed->has_ended = true;
    send_counted(feed, (struct frame){.type = FRAME_EXIT});
}

void log_feed_close(struct log_feed *feed, const struct error *err) {
    if (err && !feed->has_ended)
        frame_stream_fail(TAKE(feed->frames), err);
    else
        frame_stream_close(TAKE(feed->frames));
    outbox_deinit(&feed->outbox);
}
