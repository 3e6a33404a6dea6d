#include "http/client.h"

#include "base/text.h"
#include "http/message.h"
#include "net/link.h"

struct http_fetch {
    struct channel *link;
    struct http_reader reader;
    struct timer timeout;
    http_fetch_fn *done;
    void (*on_body)(void *ctx, struct span data);
    void *ctx;
    bool stopped, connected, is_head;
};

static void stop(struct http_fetch *fetch) {
    fetch->stopped = true;
    channel_close(fetch->link);
    timer_stop(&fetch->timeout);
    free_later(fetch);
}

void http_fetch_cancel(struct http_fetch *fetch) {
    stop(fetch);
    http_reader_deinit(&fetch->reader);
}

static void fail(struct http_fetch *fetch, const struct error *cause) {
    struct error err = *cause;
    if (err.code == ERR_UNAVAILABLE && fetch->connected)
        err.code = ERR_UNKNOWN_OUTCOME;
    http_fetch_cancel(fetch);
    fetch->done(fetch->ctx, NULL, &err);
}

static void succeed(struct http_fetch *fetch) {
    struct http_reader *reader = &fetch->reader;
    struct http_response response = {.status = (int)reader->parser.status_code,
                                     .headers = reader->headers,
                                     .body = buf_span(&reader->body)};
    if (response.status == HTTP_STATUS_SWITCHING_PROTOCOLS) {
        response.upgraded = TAKE(fetch->link);
        channel_listen(response.upgraded, NULL, NULL);
    }
    stop(fetch);
    fetch->done(fetch->ctx, &response, NULL);
    http_reader_deinit(reader);
}

static void pass_body_on(struct http_fetch *fetch) {
    struct http_reader *reader = &fetch->reader;
    if (!fetch->on_body || !reader->has_head || reader->parser.status_code != HTTP_STATUS_OK)
        return;
    AUTO_BUF struct buf piece = reader->body;
    reader->body = (struct buf){0};
    timer_stop(&fetch->timeout);
    fetch->on_body(fetch->ctx, buf_span(&piece));
}

/* Such as 100 Continue, which a server may send unasked. */
static bool is_interim(const struct http_reader *reader) {
    unsigned status = reader->parser.status_code;
    return reader->complete && status < HTTP_STATUS_OK && status != HTTP_STATUS_SWITCHING_PROTOCOLS;
}

static void skip_interim(struct http_reader *reader) {
    size_t body_limit = reader->body_limit;
    http_reader_deinit(reader);
    http_reader_init(reader, HTTP_RESPONSE, body_limit);
}

static size_t on_data(void *ctx, struct span data) {
    struct http_fetch *fetch = ctx;
    struct error err;
    ssize_t used = http_read(&fetch->reader, data, &err);
    pass_body_on(fetch);
    if (fetch->stopped)
        return 0;
    if (used < 0)
        fail(fetch, &err);
    else if (is_interim(&fetch->reader))
        skip_interim(&fetch->reader);
    else if (fetch->reader.complete || (fetch->is_head && fetch->reader.has_head))
        succeed(fetch);
    return (size_t)MAX(used, 0);
}

static void on_end(void *ctx, const struct error *err) {
    struct http_fetch *fetch = ctx;
    struct error cut;
    if (!err && http_read(&fetch->reader, span_of("", 0), &cut) >= 0 && fetch->reader.complete) {
        succeed(fetch);
        return;
    }
    error_set(&cut, ERR_UNAVAILABLE, "the connection was closed before the answer was complete");
    fail(fetch, err ? err : &cut);
}

static void on_open(void *ctx) {
    struct http_fetch *fetch = ctx;
    fetch->connected = true;
}

static void on_timeout(void *ctx) {
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "no answer in time");
    fail(ctx, &err);
}

struct http_fetch *http_fetch(const struct http_fetch_request *request, http_fetch_fn *done,
                              void *ctx) {
    static const struct channel_events events = {
        .on_data = on_data, .on_end = on_end, .on_open = on_open};
    struct http_fetch *fetch = NEW(struct http_fetch);
    fetch->done = done;
    fetch->on_body = request->on_body;
    fetch->ctx = ctx;
    http_reader_init(&fetch->reader, HTTP_RESPONSE,
                     request->body_limit ? request->body_limit : HTTP_MAX_RESPONSE_BYTES);
    struct link_options options = {.tls = request->tls,
                                   .server_name = request->server_name,
                                   .network = request->network,
                                   .connect_timeout_ms = request->connect_timeout_ms};
    fetch->is_head = text_equal(request->method, "HEAD");
    fetch->link = link_dial(&request->address, &options);
    channel_listen(fetch->link, &events, fetch);
    timer_start(&fetch->timeout, request->timeout_ms, on_timeout, fetch);

    AUTO_FREE char *line = xasprintf("%s %s HTTP/1.1", request->method, request->target);
    AUTO_FREE char *host = address_format(&request->address);
    CLEANUP(string_map_clear) struct string_map headers = {0};
    string_map_set(&headers, "Host", host);
    string_map_set(&headers, "User-Agent", "orch/" ORCH_VERSION);
    string_map_merge(&headers, &request->headers);
    http_write(fetch->link, line, &headers,
               text_equal(request->method, "GET") ? NULL : &request->body);
    return fetch;
}
