#include "http/server.h"

#include <ctype.h>
#include <strings.h>
#include <utlist.h>

#include "base/log.h"
#include "base/process_limits.h"
#include "base/text.h"
#include "base/tree.h"
#include "net/link.h"

#define REQUEST_TIMEOUT_MS 30000 /* for the head, and again for the body */
#define REFUSAL_TIMEOUT_MS 1000  /* for TLS to come up, so that a refusal can be sent */
#define IDLE_TIMEOUT_MS 120000   /* to read an answer and send the next request */

struct http_server {
    struct http_server_options options;
    struct listener *listener;
    struct connection *connections;
    struct tree counts; /* of connections, by client address */
};

enum phase {
    IDLE,
    READING_HEAD,
    HANDLING,
    READING_BODY,
    READING_PART,
    SENDING_PARTS
};

struct connection {
    struct http_request request;
    struct http_server *server;
    struct channel *link;
    struct connection *prev, *next;
    struct http_reader reader;
    size_t request_bytes;
    struct timer timeout;
    enum phase phase;
    callback_fn *resume_handler; /* when the body is in, or a part is out */
    struct error *refusal;       /* the answer to whatever it asks */
};

static struct connection *connection_of(struct http_request *request) {
    return CONTAINER_OF(request, struct connection, request);
}

static void cancel_request(struct connection *connection) {
    callback_fn *on_cancel = TAKE(connection->request.on_cancel);
    if (on_cancel)
        on_cancel(connection->request.ctx);
}

static void forget_request(struct connection *connection) {
    http_reader_deinit(&connection->reader);
    string_map_clear(&connection->request.reply_headers);
    connection->request_bytes = 0;
}

static void await_request(struct connection *connection) {
    http_reader_init(&connection->reader, HTTP_REQUEST, HTTP_UNKNOWN_LENGTH);
    connection->reader.stops_at_head = true;
    connection->phase = IDLE;
    usage_hold(connection->link->usage, HELD_BY_PARSER, 0);
    usage_hold(connection->link->usage, HELD_BY_CALL, 0);
}

static void count_as_stranger(struct connection *connection) {
    AUTO_FREE char *account = address_account(connection->request.remote_host);
    usage_assign(connection->link->usage, connection->server->options.strangers, account);
}

static void finish(struct connection *connection) {
    cancel_request(connection);
    forget_request(connection);
    tree_tally(&connection->server->counts, connection->request.remote_host, -1);
    free_later(connection->refusal);
    timer_stop(&connection->timeout);
    /* Without chunks, a clean end would make a reply that is cut look whole. */
    if (connection->phase == SENDING_PARTS && !connection->request.takes_chunks)
        link_reset(connection->link);
    else
        channel_close(connection->link);
    DL_DELETE(connection->server->connections, connection);
    free_later(connection);
}

/* Ends the connection, and tells the caller why if an answer is due. An idle caller would take it
 * for the answer to its next request. */
static void refuse_connection(void *ctx, const struct error *why) {
    struct connection *connection = ctx;
    if (connection->phase == IDLE || connection->phase == SENDING_PARTS) {
        finish(connection);
        return;
    }
    cancel_request(connection);
    connection->reader.complete = false;
    http_respond_error(&connection->request, why);
}

static void on_timeout(void *ctx) {
    struct error why;
    error_set(&why, ERR_INVALID, "the request did not arrive within %d s",
              REQUEST_TIMEOUT_MS / 1000);
    refuse_connection(ctx, &why);
}

static void on_drained(void *ctx) {
    struct connection *connection = ctx;
    if (connection->phase == SENDING_PARTS && connection->resume_handler) {
        timer_stop(&connection->timeout);
        TAKE(connection->resume_handler)(connection->request.ctx);
    } else if (connection->phase == IDLE) {
        /* The next request is read only once the last answer has gone out. */
        channel_pause(connection->link, false);
        count_as_stranger(connection);
    }
}

static bool keeps_alive(const struct connection *connection) {
    return connection->reader.complete && http_should_keep_alive(&connection->reader.parser);
}

static bool is_head_request(const struct connection *connection) {
    return connection->reader.has_head && connection->reader.parser.method == HTTP_HEAD;
}

static void write_head(struct connection *connection, int status, const char *content_type,
                       const struct span *body) {
    struct string_map *headers = &connection->request.reply_headers;
    if (*content_type)
        string_map_set(headers, "Content-Type", content_type);
    string_map_set(headers, "X-Content-Type-Options", "nosniff");
    if (!keeps_alive(connection))
        string_map_set(headers, "Connection", "close");
    else if (!connection->request.takes_chunks) /* HTTP/1.0 closes unless told */
        string_map_set(headers, "Connection", "keep-alive");
    if (body && is_head_request(connection) && status != HTTP_STATUS_NOT_MODIFIED) {
        AUTO_FREE char *length = xasprintf("%zu", body->len);
        string_map_set(headers, "Content-Length", length);
    }
    bool has_body = !is_head_request(connection) && status != HTTP_STATUS_NOT_MODIFIED;
    http_write_response(connection->link, status, headers, has_body ? body : NULL);
}

static void end_response(struct connection *connection) {
    connection->request.on_cancel = NULL;
    if (!keeps_alive(connection)) {
        finish(connection);
        return;
    }
    forget_request(connection);
    await_request(connection);
    timer_start(&connection->timeout, IDLE_TIMEOUT_MS, on_timeout, connection);
}

void http_respond(struct http_request *request, int status, const char *content_type,
                  struct span body) {
    struct connection *connection = connection_of(request);
    write_head(connection, status, content_type, &body);
    end_response(connection);
}

void http_respond_error(struct http_request *request, const struct error *err) {
    if (connection_of(request)->phase == SENDING_PARTS)
        http_abort(request);
    else
        http_respond(request, (int)err->code, "text/plain; charset=utf-8",
                     span_of_text(err->message));
}

void http_respond_part(struct http_request *request, int status, const char *content_type,
                       struct span part, callback_fn *drained) {
    struct connection *connection = connection_of(request);
    if (connection->phase != SENDING_PARTS) {
        if (request->takes_chunks)
            string_map_set(&request->reply_headers, "Transfer-Encoding", "chunked");
        else /* the end of the connection is the end of the body */
            connection->reader.complete = false;
        write_head(connection, status, content_type, NULL);
    }
    connection->phase = SENDING_PARTS;
    connection->resume_handler = drained;
    if (is_head_request(connection))
        part.len = 0;
    if (!request->takes_chunks)
        channel_write(connection->link, part);
    else if (part.len)
        http_write_chunk(connection->link, part);
    if (drained) {
        channel_write(connection->link, span_of_text("")); /* so that an empty part drains too */
        timer_start(&connection->timeout, IDLE_TIMEOUT_MS, on_timeout, connection);
        return;
    }
    if (request->takes_chunks && !is_head_request(connection))
        http_write_chunk(connection->link, span_of_text(""));
    connection->phase = HANDLING;
    end_response(connection);
}

void http_abort(struct http_request *request) {
    request->on_cancel = NULL;
    finish(connection_of(request));
}

struct channel *http_take_connection(struct http_request *request) {
    struct channel *link = TAKE(connection_of(request)->link);
    link->usage->on_evicted = NULL;
    usage_hold(link->usage, HELD_BY_PARSER, 0);
    channel_listen(link, NULL, NULL);
    http_abort(request);
    return link;
}

static void await_body(struct connection *connection, enum phase phase, callback_fn *arrived) {
    struct string_map *headers = &connection->reader.headers;
    connection->phase = phase;
    connection->resume_handler = arrived;
    if (connection->request.takes_chunks && http_header_has(headers, "expect", "100-continue"))
        channel_write(connection->link, span_of_text("HTTP/1.1 100 Continue\r\n\r\n"));
    string_map_remove(headers, "expect");
    timer_start(&connection->timeout, REQUEST_TIMEOUT_MS, on_timeout, connection);
    channel_pause(connection->link, false);
}

void http_read_body(struct http_request *request, size_t limit, callback_fn *arrived) {
    connection_of(request)->reader.body_limit = limit;
    await_body(connection_of(request), READING_BODY, arrived);
}

void http_read_body_part(struct http_request *request, callback_fn *arrived) {
    struct connection *connection = connection_of(request);
    connection->request_bytes -= connection->reader.body.len;
    buf_clear(&connection->reader.body);
    await_body(connection, READING_PART, arrived);
}

static bool is_authority(const char *text) {
    while (isalnum((unsigned char)*text) || (*text && strchr("-._~%:[]", *text)))
        text++;
    return !*text;
}

/* An absolute URL's host replaces the Host header, so that whoever checks that sees the real one.
 */
static int take_absolute_target(struct http_reader *reader, struct error *err) {
    const char *target = buf_text(&reader->target);
    size_t scheme_len = strncasecmp(target, "http://", strlen("http://")) == 0 ? strlen("http://")
                        : strncasecmp(target, "https://", strlen("https://")) == 0
                            ? strlen("https://")
                            : 0;
    if (!scheme_len)
        return 0;
    AUTO_FREE char *host = xstrndup(target + scheme_len, strcspn(target + scheme_len, "/?"));
    if (!*host || !is_authority(host))
        return error_set(err, ERR_INVALID, "the URL has no valid host");
    string_map_set(&reader->headers, "host", host);
    const char *rest = target + scheme_len + strlen(host);
    AUTO_FREE char *path = xasprintf("%s%s", *rest == '/' ? "" : "/", rest);
    buf_clear(&reader->target);
    buf_append(&reader->target, span_of_text(path));
    return 0;
}

/* What RFC 9112 asks of a request's head, and http_parser does not check. */
static int check_head(struct http_reader *reader, struct error *err) {
    const char *host = string_map_get(&reader->headers, "host");
    const char *coding = string_map_get(&reader->headers, "transfer-encoding");
    bool is_http_1_0 = reader->parser.http_minor == 0;
    if (reader->parser.http_major != 1)
        return error_set(err, (enum error_code)HTTP_STATUS_HTTP_VERSION_NOT_SUPPORTED,
                         "this server speaks HTTP/1.1");
    if (host ? !is_authority(host) : !is_http_1_0)
        return error_set(err, ERR_INVALID, "the request has no valid Host header");
    if (coding && (is_http_1_0 || !(reader->parser.flags & F_CHUNKED)))
        return error_set(err, ERR_INVALID, "the length of the request's body is not clear");
    if (coding && strcasecmp(coding, "chunked") != 0)
        return error_set(err, ERR_UNSUPPORTED, "the only Transfer-Encoding is chunked");
    return take_absolute_target(reader, err);
}

static void handle_head(struct connection *connection) {
    struct http_reader *reader = &connection->reader;
    struct http_request *request = &connection->request;
    char *target = (char *)buf_text(&reader->target);
    request->method = http_method_str(reader->parser.method);
    request->path = strsep(&target, "?");
    request->query = target ? target : "";
    request->headers = &reader->headers;
    request->unread_body = reader->complete ? 0 : http_body_bound(reader);
    request->body = span_of_text("");
    request->takes_chunks = reader->parser.http_minor >= 1;
    connection->phase = HANDLING;
    timer_stop(&connection->timeout);
    connection->server->options.on_request(connection->server->options.ctx, request);
}

static void handle_body(struct connection *connection) {
    if (connection->reader.complete)
        connection->request.unread_body = 0;
    connection->request.body = buf_span(&connection->reader.body);
    connection->phase = HANDLING;
    timer_stop(&connection->timeout);
    TAKE(connection->resume_handler)(connection->request.ctx);
}

static size_t on_data(void *ctx, struct span data) {
    struct connection *connection = ctx;
    struct http_reader *reader = &connection->reader;
    if (connection->phase == HANDLING || connection->phase == SENDING_PARTS ||
        (connection->phase == IDLE && channel_queued(connection->link))) {
        channel_pause(connection->link, true);
        return 0;
    }
    if (connection->refusal) {
        http_respond_error(&connection->request, connection->refusal);
        return 0;
    }
    if (connection->phase == IDLE) {
        connection->phase = READING_HEAD;
        timer_start(&connection->timeout, REQUEST_TIMEOUT_MS, on_timeout, connection);
        count_as_stranger(connection);
    }
    struct error err;
    bool had_head = reader->has_head;
    size_t earlier_body_bytes = reader->body.len;
    ssize_t used = http_read(reader, data, &err);
    bool has_new_head = connection->phase == READING_HEAD && reader->has_head;
    if (used < 0 || (has_new_head && check_head(reader, &err) < 0)) {
        refuse_connection(connection, &err);
        return 0;
    }
    connection->request_bytes += had_head ? reader->body.len - earlier_body_bytes : (size_t)used;
    usage_hold(connection->link->usage, HELD_BY_PARSER, connection->request_bytes);
    if (has_new_head)
        handle_head(connection);
    else if (reader->complete || (connection->phase == READING_PART && reader->body.len))
        handle_body(connection);
    return (size_t)used;
}

static void on_end(void *ctx, const struct error *err) {
    struct connection *connection = ctx;
    if (err)
        log_debug("HTTP connection from %s: %s", connection->request.remote_host, err->message);
    finish(connection);
}

/* Counts the connection in either case. */
static int admit(struct http_server *server, const char *host, struct error *err) {
    size_t limit = server->options.max_links_per_client;
    if (tree_tally(&server->counts, host, 1) > limit && limit)
        return error_set(err, ERR_FULL, "over %zu connections from one address", limit);
    return descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the server", err);
}

static void on_accepted(void *ctx, int fd) {
    static const struct channel_events events = {
        .on_data = on_data, .on_end = on_end, .on_drained = on_drained};
    struct http_server *server = ctx;
    struct connection *connection = NEW(struct connection);
    struct channel *link = link_accept(fd, &(struct link_options){.tls = server->options.tls});
    connection->server = server;
    connection->request.link = connection->link = link;
    connection->request.remote_host = link_remote_host(link);
    link->usage->on_evicted = refuse_connection;
    link->usage->ctx = connection;
    await_request(connection);
    DL_APPEND(server->connections, connection);
    channel_listen(link, &events, connection);
    count_as_stranger(connection);
    uint64_t timeout_ms = server->options.handshake_timeout_ms ?: REQUEST_TIMEOUT_MS;
    struct error err;
    if (admit(server, connection->request.remote_host, &err) < 0) {
        connection->refusal = NEW(struct error);
        *connection->refusal = err;
        timeout_ms = REFUSAL_TIMEOUT_MS;
    }
    timer_start(&connection->timeout, timeout_ms, on_timeout, connection);
}

struct http_server *http_server_start(struct listener *listener,
                                      const struct http_server_options *options) {
    struct http_server *server = NEW(struct http_server);
    server->options = *options;
    server->listener = listener;
    listener_accept(listener, on_accepted, server);
    return server;
}

void http_server_stop(struct http_server *server) {
    listener_close(server->listener);
    while (server->connections)
        finish(server->connections);
    free_later(server);
}
