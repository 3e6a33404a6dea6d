#include "cli/exec/caller.h"

#include "base/base64.h"
#include "base/id.h"
#include "base/text.h"
#include "http/message.h"
#include "http/websocket.h"
#include "stream/inbox.h"
#include "stream/outbox.h"
#include "stream/port.h"

struct caller {
    const struct api *api;
    json_t *start;
    const struct caller_events *events;
    void *ctx;
    struct http_fetch *upgrade;
    struct port *port;
    struct outbox input;
    struct inbox output;
    struct deferred settle;
    bool exit_arrived, exit_consumed;
    int status;
    struct error failure; /* its code is 0 until there is one */
};

static void on_settle(void *ctx) {
    struct caller *caller = ctx;
    if (caller->exit_consumed)
        caller->events->on_finished(caller->ctx, caller->status, NULL);
    else if (caller->failure.code && !caller->output.waiting.first)
        caller->events->on_finished(caller->ctx, -1, &caller->failure);
}

static void fail(void *ctx, const struct error *err) {
    struct caller *caller = ctx;
    port_close(TAKE(caller->port));
    caller->failure = *err;
    defer(&caller->settle, on_settle, caller);
}

static size_t consume_output(void *ctx, const struct frame *frame) {
    struct caller *caller = ctx;
    if (frame->type != FRAME_EXIT)
        return caller->events->on_output(caller->ctx, frame);
    caller->exit_consumed = true;
    caller->status = MIN(frame->code, 255);
    defer(&caller->settle, on_settle, caller);
    return 1;
}

static void send_frame(void *ctx, const struct frame *frame) {
    struct caller *caller = ctx;
    if (caller->port)
        port_send(caller->port, frame);
}

static int read_frame(struct caller *caller, const struct frame *frame, struct error *err) {
    bool was_full = !caller_room(caller);
    switch (frame->type) {
    case FRAME_STARTED:
        caller->events->on_started(caller->ctx);
        return 0;
    case FRAME_DATA:
    case FRAME_END:
    case FRAME_EXIT:
        caller->exit_arrived |= frame->type == FRAME_EXIT;
        return inbox_receive(&caller->output, frame, err);
    case FRAME_ACK:
        if (outbox_acknowledge(&caller->input, frame->offset, err) < 0)
            return -1;
        if (was_full && caller_room(caller))
            caller->events->on_room(caller->ctx);
        return 0;
    case FRAME_ERROR:
        return frame_error(frame, err);
    default:
        return 0;
    }
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct error err;
    if (read_frame(ctx, frame, &err) < 0)
        fail(ctx, &err);
}

static void on_end(void *ctx, const struct error *cause) {
    struct error err = *cause;
    error_wrap(&err, "lost the connection to the server");
    fail(ctx, &err);
}

static int check_upgrade(const struct api *api, const struct http_response *response,
                         struct error *err) {
    if (response->status == HTTP_STATUS_NOT_FOUND)
        return error_set(err, ERR_UNSUPPORTED,
                         "the address is not that of an orch server: it has no /v1/exec");
    if (!response->upgraded)
        return api_response_error(api, response, err);
    if (text_equal(http_header(&response->headers, "sec-websocket-protocol"), EXEC_SUBPROTOCOL))
        return 0;
    channel_close(response->upgraded);
    return error_set(err, ERR_PROTOCOL, "the server does not speak " EXEC_SUBPROTOCOL);
}

static void on_upgraded(void *ctx, const struct http_response *response,
                        const struct error *cause) {
    static const struct port_events events = {.on_frame = on_frame, .on_end = on_end};
    struct caller *caller = ctx;
    struct error err;
    caller->upgrade = NULL;
    if (cause ? api_connection_error(caller->api, cause, &err) < 0
              : check_upgrade(caller->api, response, &err) < 0) {
        fail(caller, &err);
        return;
    }
    caller->port = port_on_websocket(
        websocket_new(response->upgraded, &(struct websocket_options){.is_client = true}));
    port_listen(caller->port, &events, caller);
    port_send_fields(caller->port, FRAME_START, caller->start);
    caller->events->on_room(caller->ctx);
}

static void connect_to_server(struct caller *caller) {
    uint8_t nonce[16];
    AUTO_BUF struct buf key = {0};
    random_fill(nonce, sizeof(nonce));
    base64_encode(&key, span_of(nonce, sizeof(nonce)));
    AUTO_FREE char *target = api_target(caller->api, "/v1/exec");
    struct http_fetch_request request = {.method = "GET", .target = target};
    api_prepare(caller->api, &request);
    string_map_set(&request.headers, "Connection", "Upgrade");
    string_map_set(&request.headers, "Upgrade", "websocket");
    string_map_set(&request.headers, "Sec-WebSocket-Version", "13");
    string_map_set(&request.headers, "Sec-WebSocket-Key", buf_text(&key));
    string_map_set(&request.headers, "Sec-WebSocket-Protocol", EXEC_SUBPROTOCOL);
    caller->upgrade = http_fetch(&request, on_upgraded, caller);
    string_map_clear(&request.headers);
}

struct caller *caller_start(const struct api *api, const json_t *start,
                            const struct caller_events *events, void *ctx) {
    static const struct inbox_events inbox_events = {consume_output, send_frame};
    struct caller *caller = NEW(struct caller);
    *caller = (struct caller){.api = api,
                              .start = json_deep_copy(start),
                              .events = events,
                              .ctx = ctx,
                              .input.max_window = PIPE_WINDOW_BYTES,
                              .output = {.events = &inbox_events, .ctx = caller}};
    AUTO_FREE char *id = id_new();
    json_set_text(caller->start, "SessionID", id);
    connect_to_server(caller);
    return caller;
}

void caller_free(struct caller *caller) {
    if (caller->upgrade)
        http_fetch_cancel(caller->upgrade);
    port_close(caller->port);
    outbox_deinit(&caller->input);
    inbox_deinit(&caller->output);
    defer_cancel(&caller->settle);
    json_decref(caller->start);
    free(caller);
}

size_t caller_room(const struct caller *caller) {
    return caller->port && !caller->exit_arrived ? outbox_room(&caller->input) : 0;
}

static void send_input(struct caller *caller, struct frame frame) {
    outbox_add(&caller->input, &frame);
    send_frame(caller, &frame);
}

void caller_write(struct caller *caller, struct span data) {
    while (data.len)
        send_input(caller, (struct frame){FRAME_DATA, .data = span_take(&data, FRAME_DATA_BYTES)});
}

void caller_end_input(struct caller *caller) {
    send_input(caller, (struct frame){.type = FRAME_END});
}

bool caller_control(struct caller *caller, const struct frame *frame) {
    send_frame(caller, frame);
    return caller->port && !caller->exit_arrived;
}

void caller_retry(struct caller *caller) {
    inbox_retry(&caller->output);
    defer(&caller->settle, on_settle, caller);
}
