#include "http/client.h"

#include "base/text.h"
#include "http/message.h"
#include "http/proxy_tunnel.h"
#include "net/link.h"
#include "net/tls_channel.h"

struct http_fetch {
    struct channel *link;
    struct http_reader reader;
    struct timer timeout;
    http_fetch_fn *done;
    void (*on_body)(void *ctx, struct span data);
    void *ctx;
    bool stopped, connected, is_head;
    struct buf request; /* until there is a channel to write it to */
    SSL_CTX *tls;
    char *server_name;
    struct proxy_tunnel *tunnel;
    char *proxy_name; /* as long as a failure or a 407 would be the proxy's */
    bool sent_proxy_password;
};

static void stop(struct http_fetch *fetch) {
    fetch->stopped = true;
    channel_close(fetch->link);
    if (fetch->tunnel)
        proxy_tunnel_cancel(TAKE(fetch->tunnel));
    timer_stop(&fetch->timeout);
    buf_clear(&fetch->request);
    free(TAKE(fetch->server_name));
    free(TAKE(fetch->proxy_name));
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
    if (fetch->proxy_name)
        error_wrap(&err, "%s", fetch->proxy_name);
    http_fetch_cancel(fetch);
    fetch->done(fetch->ctx, NULL, &err);
}

static void succeed(struct http_fetch *fetch) {
    struct http_reader *reader = &fetch->reader;
    struct http_response response = {.status = (int)reader->parser.status_code,
                                     .headers = reader->headers,
                                     .body = buf_span(&reader->body)};
    if (response.status == HTTP_STATUS_PROXY_AUTHENTICATION_REQUIRED && fetch->proxy_name) {
        struct error err;
        proxy_refusal(response.status, fetch->sent_proxy_password, &err);
        fail(fetch, &err);
        return;
    }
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

static void send_on(struct http_fetch *fetch, struct channel *channel) {
    static const struct channel_events events = {
        .on_data = on_data, .on_end = on_end, .on_open = on_open};
    fetch->link = channel;
    channel_listen(channel, &events, fetch);
    channel_write(channel, buf_span(&fetch->request));
    buf_clear(&fetch->request);
}

static void on_tunnel(void *ctx, struct channel *channel, const struct error *err) {
    struct http_fetch *fetch = ctx;
    fetch->tunnel = NULL;
    if (err) {
        fail(fetch, err);
        return;
    }
    free(TAKE(fetch->proxy_name));
    fetch->connected = !fetch->tls;
    send_on(fetch, fetch->tls ? tls_channel_new(channel, fetch->tls, fetch->server_name) : channel);
}

/* Many proxies tunnel only to port 443, so they get a plain request as it is. But they would drop
 * an Upgrade. */
static bool is_read_by_proxy(const struct http_fetch_request *request) {
    return request->proxy && location_is_http(&request->proxy->location) && !request->tls &&
           !string_map_get(&request->headers, "Upgrade");
}

static void format_request(struct buf *out, const struct http_fetch_request *request) {
    AUTO_FREE char *host = address_format(&request->address);
    if (request->address.port == (request->tls ? 443 : 80))
        *strrchr(host, ':') = '\0';
    CLEANUP(string_map_clear) struct string_map headers = {0};
    string_map_set(&headers, "Host", host);
    string_map_set(&headers, "User-Agent", "orch/" ORCH_VERSION);
    string_map_merge(&headers, &request->headers);
    bool is_for_proxy = is_read_by_proxy(request);
    if (is_for_proxy && request->proxy->location.credentials) {
        AUTO_FREE char *password = basic_authorization(request->proxy->location.credentials);
        string_map_set(&headers, "Proxy-Authorization", password);
    }
    buf_printf(out, "%s %s%s%s HTTP/1.1\r\n", request->method, is_for_proxy ? "http://" : "",
               is_for_proxy ? host : "", request->target);
    http_format_headers(out, &headers);
    if (text_equal(request->method, "GET")) {
        buf_printf(out, "\r\n");
        return;
    }
    buf_printf(out, "Content-Length: %zu\r\n\r\n", request->body.len);
    buf_append(out, request->body);
}

static void dial_proxy(struct http_fetch *fetch, const struct http_fetch_request *request) {
    const struct proxy *proxy = request->proxy;
    struct link_options options = {proxy->tls, .connect_timeout_ms = request->connect_timeout_ms};
    struct channel *link = link_dial(&proxy->location.address, &options);
    fetch->proxy_name = proxy_name(proxy);
    fetch->sent_proxy_password = proxy->location.credentials;
    fetch->tls = request->tls;
    fetch->server_name = xstrdup(request->server_name ?: request->address.host);
    if (is_read_by_proxy(request))
        send_on(fetch, link);
    else
        fetch->tunnel = proxy_tunnel_open(link, proxy, &request->address, on_tunnel, fetch);
}

struct http_fetch *http_fetch(const struct http_fetch_request *request, http_fetch_fn *done,
                              void *ctx) {
    struct http_fetch *fetch = NEW(struct http_fetch);
    fetch->done = done;
    fetch->on_body = request->on_body;
    fetch->ctx = ctx;
    fetch->is_head = text_equal(request->method, "HEAD");
    http_reader_init(&fetch->reader, HTTP_RESPONSE,
                     request->body_limit ? request->body_limit : HTTP_MAX_RESPONSE_BYTES);
    format_request(&fetch->request, request);
    struct link_options options = {.tls = request->tls,
                                   .server_name = request->server_name,
                                   .network = request->network,
                                   .socket_path = request->socket_path,
                                   .connect_timeout_ms = request->connect_timeout_ms};
    if (request->proxy)
        dial_proxy(fetch, request);
    else
        send_on(fetch, link_dial(&request->address, &options));
    timer_start(&fetch->timeout, request->timeout_ms, on_timeout, fetch);
    return fetch;
}
