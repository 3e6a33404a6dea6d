#include "gateway/api/download.h"

#include "base/base64.h"
#include "base/record.h"
#include "base/text.h"

#define HEARTBEAT_MS 1000
#define MAX_EVENT_BYTES 64

struct download {
    struct frame_stream frames;
    struct string_map headers;
    bool is_plain, has_head, is_complete;
    char file[512];
    int64_t file_offset;
    uint64_t written, acknowledged;
    struct deferred acknowledge;
    struct timer heartbeat;
};

static struct download *download_of(struct frame_stream *frames) {
    return CONTAINER_OF(frames, struct download, frames);
}

/* Only what has left for the caller is acknowledged, so the window bounds the queue. */
static void acknowledge(void *ctx) {
    struct download *download = ctx;
    struct frame_stream *frames = &download->frames;
    if (frames->closed || frames->paused || download->acknowledged == download->written ||
        channel_queued(frames->channel))
        return;
    download->acknowledged = download->written;
    frames->events->on_frame(frames->ctx, &(struct frame){FRAME_ACK, .offset = download->written});
}

static void on_heartbeat(void *ctx) {
    struct download *download = ctx;
    if (!channel_queued(download->frames.channel))
        http_write_chunk(download->frames.channel, span_of_text("{}"));
    timer_start(&download->heartbeat, HEARTBEAT_MS, on_heartbeat, download);
}

static void write_head(struct download *download, int status, const char *content_type,
                       const struct span *body) {
    download->has_head = true;
    string_map_set(&download->headers, "Content-Type", content_type);
    http_write_response(download->frames.channel, status, &download->headers, body);
}

static void begin_body(struct download *download, const struct frame *started) {
    struct error ignored;
    json_auto_t *fields = frame_fields(started, &ignored);
    download->is_plain |= json_bool_at(fields, "PlainText");
    string_map_set(&download->headers, "Transfer-Encoding", "chunked");
    string_map_set(&download->headers, "X-Accel-Buffering", "no");
    write_head(download, HTTP_STATUS_OK, download->is_plain ? "text/plain" : "application/json",
               NULL);
    if (!download->is_plain)
        timer_start(&download->heartbeat, HEARTBEAT_MS, on_heartbeat, download);
}

static void write_event(struct download *download, const char *event) {
    AUTO_FREE char *name = text_cut(event, MAX_EVENT_BYTES);
    json_auto_t *fields = json_pack("{ss ss}", "File", download->file, "FileEvent", name);
    AUTO_FREE char *text = json_dumps(fields, JSON_COMPACT);
    http_write_chunk(download->frames.channel, span_of_text(text));
}

static void note_place(struct download *download, const struct frame *notice) {
    struct error ignored;
    json_auto_t *place = frame_fields(notice, &ignored);
    text_copy(download->file, sizeof(download->file), json_text_at(place, "File"));
    download->file_offset = MIN(json_int_at(place, "Offset"), INT64_MAX / 2);
    if (!download->is_plain && *json_text_at(place, "FileEvent"))
        write_event(download, json_text_at(place, "FileEvent"));
}

static void write_data(struct download *download, struct span data) {
    AUTO_BUF struct buf text = {0};
    if (!download->is_plain) {
        json_auto_t *name = json_string(download->file);
        AUTO_FREE char *quoted = json_dumps(name, JSON_ENCODE_ANY);
        download->file_offset += (int64_t)data.len;
        buf_printf(&text, "{\"Data\":\"");
        base64_encode(&text, data);
        buf_printf(&text, "\",\"File\":%s,\"Offset\":%jd}", quoted,
                   (intmax_t)download->file_offset);
        data = buf_span(&text);
    }
    http_write_chunk(download->frames.channel, data);
}

static void refuse(struct download *download, const struct frame *frame) {
    struct error err;
    frame_error(frame, &err);
    struct span body = span_of_text(err.message);
    download->is_complete = true;
    write_head(download, err.code >= 400 && err.code < 600 ? (int)err.code : ERR_PROTOCOL,
               "text/plain; charset=utf-8", &body);
}

/* An error after the head is told by the missing last chunk. */
static void download_send(struct frame_stream *frames, const struct frame *frame) {
    struct download *download = download_of(frames);
    if (download->is_complete)
        return;
    if (!download->has_head) {
        if (frame->type == FRAME_STARTED)
            begin_body(download, frame);
        else if (frame->type == FRAME_ERROR)
            refuse(download, frame);
        return;
    }
    if (frame->type == FRAME_NOTICE) {
        note_place(download, frame);
    } else if (frame->type == FRAME_DATA && frame->data.len) {
        write_data(download, frame->data);
    } else if (frame->type == FRAME_EXIT) {
        download->is_complete = true;
        timer_stop(&download->heartbeat);
        http_write_chunk(frames->channel, span_of_text(""));
    }
    download->written += frame_units(frame);
    defer(&download->acknowledge, acknowledge, download);
}

static void download_pause_changed(struct frame_stream *frames) {
    defer(&download_of(frames)->acknowledge, acknowledge, download_of(frames));
}

static void download_release(struct frame_stream *frames) {
    struct download *download = download_of(frames);
    defer_cancel(&download->acknowledge);
    timer_stop(&download->heartbeat);
    string_map_clear(&download->headers);
    free_later(download);
}

/* The connection serves no further request. */
static size_t on_data(void *ctx, struct span data) {
    return data.len;
}

static void on_drained(void *ctx) {
    frame_stream_on_channel_drained(ctx);
    acknowledge(ctx);
}

struct frame_stream *download_to_frames(struct http_request *request, bool is_plain,
                                        struct error *err) {
    static const struct frame_stream_ops ops = {download_send, download_pause_changed,
                                                download_release};
    static const struct channel_events events = {
        .on_data = on_data, .on_end = frame_stream_on_channel_end, .on_drained = on_drained};
    if (!request->takes_chunks) {
        error_set(err, ERR_INVALID, "this route needs HTTP/1.1, which can tell a cut from the end");
        return NULL;
    }
    struct download *download = NEW(struct download);
    download->is_plain = is_plain;
    string_map_merge(&download->headers, &request->reply_headers);
    string_map_set(&download->headers, "Connection", "close");
    string_map_set(&download->headers, "X-Content-Type-Options", "nosniff");
    string_map_set(&download->headers, "Content-Security-Policy", "sandbox; default-src 'none'");
    download->frames = (struct frame_stream){
        .ops = &ops, .channel = http_take_connection(request), .cannot_resume = true};
    channel_listen(download->frames.channel, &events, download);
    return &download->frames;
}
