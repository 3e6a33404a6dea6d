#include "http/proxy_tunnel.h"

#include <arpa/inet.h>

#include "base/text.h"
#include "http/message.h"

/* RFC 1928 and RFC 1929. */
#define SOCKS_VERSION 5
#define SOCKS_PASSWORD_VERSION 1
#define SOCKS_CONNECT 1
#define SOCKS_REPLY_HEAD_BYTES 4
enum {
    SOCKS_NO_PASSWORD = 0,
    SOCKS_PASSWORD = 2
};
enum {
    SOCKS_IPV4 = 1,
    SOCKS_NAME = 3,
    SOCKS_IPV6 = 4
};

/* Reads one answer of the proxy's. Returns how much it used, which is 0 to wait for more, or -1. */
typedef ssize_t step_fn(struct proxy_tunnel *tunnel, struct span data, struct error *err);

struct proxy_tunnel {
    struct channel *link;
    struct address server;
    char *credentials; /* or NULL */
    step_fn *step;     /* NULL once the tunnel is open */
    struct http_reader reader;
    proxy_tunnel_fn *done;
    void *ctx;
};

void proxy_tunnel_cancel(struct proxy_tunnel *tunnel) {
    channel_close(tunnel->link);
    http_reader_deinit(&tunnel->reader);
    free(tunnel->credentials);
    free_later(tunnel);
}

static int password_error(bool sent_password, struct error *err) {
    return error_set(err, ERR_INVALID, "%s",
                     sent_password ? "it refuses the user name or password"
                                   : "it wants a user name and password");
}

int proxy_refusal(int status, bool sent_password, struct error *err) {
    /* Some proxies answer a wrong password with 401. */
    if (status == HTTP_STATUS_PROXY_AUTHENTICATION_REQUIRED || status == HTTP_STATUS_UNAUTHORIZED)
        return password_error(sent_password, err);
    bool may_pass =
        status >= HTTP_STATUS_INTERNAL_SERVER_ERROR || status == HTTP_STATUS_TOO_MANY_REQUESTS;
    return error_set(err, may_pass ? ERR_UNAVAILABLE : ERR_INVALID, "it %s (HTTP status %d)",
                     may_pass ? "cannot reach the server" : "refuses to connect to the server",
                     status);
}

static void expect_head(struct proxy_tunnel *tunnel) {
    http_reader_deinit(&tunnel->reader);
    http_reader_init(&tunnel->reader, HTTP_RESPONSE, 0);
    tunnel->reader.answers_head_request = true;
}

static ssize_t read_connect_reply(struct proxy_tunnel *tunnel, struct span data,
                                  struct error *err) {
    ssize_t used = http_read(&tunnel->reader, data, err);
    int status = (int)tunnel->reader.parser.status_code;
    if (used < 0 || !tunnel->reader.has_head)
        return used;
    if (status >= HTTP_STATUS_MULTIPLE_CHOICES)
        return proxy_refusal(status, tunnel->credentials, err);
    if (status >= HTTP_STATUS_OK)
        tunnel->step = NULL;
    expect_head(tunnel);
    return used;
}

static void send_connect(struct proxy_tunnel *tunnel) {
    AUTO_FREE char *server = address_format(&tunnel->server);
    AUTO_FREE char *line = xasprintf("CONNECT %s HTTP/1.1", server);
    AUTO_FREE char *password =
        tunnel->credentials ? basic_authorization(tunnel->credentials) : NULL;
    CLEANUP(string_map_clear) struct string_map headers = {0};
    string_map_set(&headers, "Host", server);
    string_map_set(&headers, "User-Agent", "orch/" ORCH_VERSION);
    if (password)
        string_map_set(&headers, "Proxy-Authorization", password);
    http_write(tunnel->link, line, &headers, NULL);
    expect_head(tunnel);
    tunnel->step = read_connect_reply;
}

static ssize_t read_socks_reply(struct proxy_tunnel *tunnel, struct span data, struct error *err) {
    static const char *const causes[] = {
        [1] = "general failure",       [2] = "not allowed by its rules",
        [3] = "network unreachable",   [4] = "host unreachable",
        [5] = "connection refused",    [6] = "timed out",
        [7] = "command not supported", [8] = "address type not supported"};
    if (data.len <= SOCKS_REPLY_HEAD_BYTES)
        return 0;
    uint8_t cause = data.data[1], type = data.data[3];
    if (cause)
        return error_set(err, cause == 2 || cause > 6 ? ERR_INVALID : ERR_UNAVAILABLE,
                         "it cannot reach the server (%s)",
                         cause < ARRAY_SIZE(causes) ? causes[cause] : "unknown cause");
    size_t len = SOCKS_REPLY_HEAD_BYTES + sizeof(uint16_t) +
                 (type == SOCKS_IPV4   ? sizeof(struct in_addr)
                  : type == SOCKS_IPV6 ? sizeof(struct in6_addr)
                                       : 1U + data.data[SOCKS_REPLY_HEAD_BYTES]);
    if (data.len < len)
        return 0;
    tunnel->step = NULL;
    return (ssize_t)len;
}

static void append_byte(struct buf *out, size_t value) {
    buf_append(out, span_of(&(uint8_t){(uint8_t)value}, 1));
}

static void append_counted(struct buf *out, struct span text) {
    append_byte(out, text.len);
    buf_append(out, text);
}

static void send_socks_request(struct proxy_tunnel *tunnel) {
    const char *host = tunnel->server.host;
    uint8_t ip[sizeof(struct in6_addr)], port[sizeof(uint16_t)];
    uint8_t type = inet_pton(AF_INET, host, ip) == 1    ? SOCKS_IPV4
                   : inet_pton(AF_INET6, host, ip) == 1 ? SOCKS_IPV6
                                                        : SOCKS_NAME;
    uint8_t head[] = {SOCKS_VERSION, SOCKS_CONNECT, 0, type};
    AUTO_BUF struct buf request = {0};
    buf_append(&request, span_of(head, sizeof(head)));
    if (type == SOCKS_NAME)
        append_counted(&request, span_of_text(host));
    else
        buf_append(&request, span_of(ip, type == SOCKS_IPV4 ? sizeof(struct in_addr) : sizeof(ip)));
    store_be(port, sizeof(port), tunnel->server.port);
    buf_append(&request, span_of(port, sizeof(port)));
    channel_write(tunnel->link, buf_span(&request));
    tunnel->step = read_socks_reply;
}

static ssize_t read_socks_verdict(struct proxy_tunnel *tunnel, struct span data,
                                  struct error *err) {
    if (data.len < 2)
        return 0;
    if (data.data[1])
        return password_error(true, err);
    send_socks_request(tunnel);
    return 2;
}

static int send_socks_password(struct proxy_tunnel *tunnel, struct error *err) {
    struct span password = span_of_text(tunnel->credentials);
    struct span user = span_take(&password, strcspn(tunnel->credentials, ":"));
    span_take(&password, 1);
    if (user.len > UINT8_MAX || password.len > UINT8_MAX)
        return error_set(err, ERR_INVALID, "the user name or password is too long for SOCKS");
    AUTO_BUF struct buf request = {0};
    append_byte(&request, SOCKS_PASSWORD_VERSION);
    append_counted(&request, user);
    append_counted(&request, password);
    channel_write(tunnel->link, buf_span(&request));
    tunnel->step = read_socks_verdict;
    return 0;
}

static ssize_t read_socks_method(struct proxy_tunnel *tunnel, struct span data, struct error *err) {
    if (data.len < 2)
        return 0;
    if (data.data[0] != SOCKS_VERSION)
        return error_set(err, ERR_INVALID, "it does not speak SOCKS 5");
    if (data.data[1] == SOCKS_NO_PASSWORD)
        send_socks_request(tunnel);
    else if (data.data[1] != SOCKS_PASSWORD || !tunnel->credentials)
        return password_error(tunnel->credentials, err);
    else if (send_socks_password(tunnel, err) < 0)
        return -1;
    return 2;
}

static void send_socks_methods(struct proxy_tunnel *tunnel) {
    uint8_t count = tunnel->credentials ? 2 : 1;
    uint8_t offer[] = {SOCKS_VERSION, count, SOCKS_NO_PASSWORD, SOCKS_PASSWORD};
    channel_write(tunnel->link, span_of(offer, 2U + count));
    tunnel->step = read_socks_method;
}

static void finish(struct proxy_tunnel *tunnel, const struct error *err) {
    struct channel *channel = err ? NULL : TAKE(tunnel->link);
    if (channel)
        channel_listen(channel, NULL, NULL);
    proxy_tunnel_cancel(tunnel);
    tunnel->done(tunnel->ctx, channel, err);
}

static size_t on_data(void *ctx, struct span data) {
    struct proxy_tunnel *tunnel = ctx;
    struct error err;
    ssize_t used = tunnel->step(tunnel, data, &err);
    if (used < 0 || !tunnel->step)
        finish(tunnel, used < 0 ? &err : NULL);
    return (size_t)MAX(used, 0);
}

static void on_end(void *ctx, const struct error *err) {
    finish(ctx, err ?: &(struct error){ERR_UNAVAILABLE, "it closed the connection"});
}

struct proxy_tunnel *proxy_tunnel_open(struct channel *link, const struct proxy *proxy,
                                       const struct address *server, proxy_tunnel_fn *done,
                                       void *ctx) {
    static const struct channel_events events = {.on_data = on_data, .on_end = on_end};
    const char *credentials = proxy->location.credentials;
    struct proxy_tunnel *tunnel = NEW(struct proxy_tunnel);
    *tunnel = (struct proxy_tunnel){.link = link,
                                    .server = *server,
                                    .credentials = credentials ? xstrdup(credentials) : NULL,
                                    .done = done,
                                    .ctx = ctx};
    channel_listen(link, &events, tunnel);
    if (location_is_http(&proxy->location))
        send_connect(tunnel);
    else
        send_socks_methods(tunnel);
    return tunnel;
}
