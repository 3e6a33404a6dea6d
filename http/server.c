#include "http/server.h"

#include <utlist.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/text.h"
#include "base/tree.h"
#include "mux/link.h"
#include "mux/lobby.h"

#define REQUEST_TIMEOUT_MS 30000 /* from the first byte to the last */
#define REFUSAL_TIMEOUT_MS 1000  /* for TLS to come up, so that a refusal can be sent */
#define IDLE_TIMEOUT_MS 120000   /* to read an answer and send the next request */

struct http_server {
    struct http_server_options options;
    struct listener *listener;
    struct connection *connections;
    struct tree counts; /* of connections, by client address */
    struct lobby lobby; /* those with no request to answer */
};

enum phase {
    IDLE,
    READING,
    ANSWERING
};

struct connection {
    struct http_request request;
    struct http_server *server;
    struct channel *link;
    struct connection *prev, *next;
    struct http_reader reader;
    struct timer timeout;
    enum phase phase;
    struct lobby_place place;
    struct error *refusal; /* the answer to whatever it asks */
    bool invited_body;
};

static void forget_request(struct connection *connection) {
    http_reader_deinit(&connection->reader);
    string_map_clear(&connection->request.reply_headers);
    connection->request.on_cancel = NULL;
    connection->invited_body = false;
}

static void finish(void *ctx) {
    struct connection *connection = ctx;
    if (connection->request.on_cancel)
        connection->request.on_cancel(connection->request.ctx);
    forget_request(connection);
    tree_tally(&connection->server->counts, connection->request.remote_host, -1);
    lobby_leave(&connection->place);
    free_later(connection->refusal);
    timer_stop(&connection->timeout);
    channel_close(connection->link);
    DL_DELETE(connection->server->connections, connection);
    free_later(connection);
}

/* A caller who has asked nothing would take an answer for that of its next request. */
static void on_expelled(void *ctx, const struct error *why) {
    struct connection *connection = ctx;
    if (connection->phase == READING)
        http_respond_error(&connection->request, why);
    else
        finish(connection);
}

static void on_timeout(void *ctx) {
    struct connection *connection = ctx;
    struct error why;
    error_set(&why, ERR_INVALID, "the request did not arrive within %d s",
              REQUEST_TIMEOUT_MS / 1000);
    lobby_expel(&connection->place, &why);
}

/* The next request is read only once the last answer has gone out. */
static void on_drained(void *ctx) {
    struct connection *connection = ctx;
    if (connection->phase == ANSWERING)
        return;
    channel_pause(connection->link, false);
    if (!connection->place.lobby)
        lobby_enter(&connection->server->lobby, &connection->place);
}

static void write_response(struct connection *connection, int status, const struct span *body) {
    http_write_response(connection->link, status, &connection->request.reply_headers, body);
    connection->request.on_cancel = NULL;
}

void http_respond(struct http_request *request, int status, const char *content_type,
                  struct span body) {
    struct connection *connection = CONTAINER_OF(request, struct connection, request);
    const struct http_reader *reader = &connection->reader;
    bool is_head = reader->complete && reader->parser.method == HTTP_HEAD;
    bool keep = reader->complete && http_should_keep_alive(&reader->parser);
    string_map_set(&request->reply_headers, "Content-Type", content_type);
    string_map_set(&request->reply_headers, "X-Content-Type-Options", "nosniff");
    if (!keep)
        string_map_set(&request->reply_headers, "Connection", "close");
    write_response(connection, status, is_head ? NULL : &body);
    if (!keep) {
        finish(connection);
        return;
    }
    forget_request(connection);
    http_reader_init(&connection->reader, HTTP_REQUEST, HTTP_MAX_REQUEST_BYTES);
    connection->phase = IDLE;
    timer_start(&connection->timeout, IDLE_TIMEOUT_MS, on_timeout, connection);
}

void http_respond_error(struct http_request *request, const struct error *err) {
    http_respond(request, (int)err->code, "text/plain; charset=utf-8", span_of_text(err->message));
}

struct channel *http_take_connection(struct http_request *request) {
    struct connection *connection = CONTAINER_OF(request, struct connection, request);
    request->on_cancel = NULL;
    struct channel *link = TAKE(connection->link);
    channel_listen(link, NULL, NULL);
    finish(connection);
    return link;
}

struct channel *http_upgrade(struct http_request *request) {
    write_response(CONTAINER_OF(request, struct connection, request),
                   HTTP_STATUS_SWITCHING_PROTOCOLS, NULL);
    return http_take_connection(request);
}

static void handle(struct connection *connection) {
    struct http_reader *reader = &connection->reader;
    struct http_request *request = &connection->request;
    char *target = (char *)buf_text(&reader->target);
    request->method = http_method_str(reader->parser.method);
    request->path = strsep(&target, "?");
    request->query = target ? target : "";
    request->headers = &reader->headers;
    request->body = buf_span(&reader->body);
    request->takes_chunks = reader->parser.http_major == 1 && reader->parser.http_minor >= 1;
    connection->phase = ANSWERING;
    timer_stop(&connection->timeout);
    lobby_leave(&connection->place);
    connection->server->options.on_request(connection->server->options.ctx, request);
}

static size_t on_data(void *ctx, struct span data) {
    struct connection *connection = ctx;
    struct http_reader *reader = &connection->reader;
    if (connection->phase == ANSWERING ||
        (connection->phase == IDLE && channel_queued(connection->link))) {
        channel_pause(connection->link, true);
        return 0;
    }
    if (connection->refusal) {
        http_respond_error(&connection->request, connection->refusal);
        return 0;
    }
    if (connection->phase == IDLE) {
        timer_start(&connection->timeout, REQUEST_TIMEOUT_MS, on_timeout, connection);
        lobby_enter(&connection->server->lobby, &connection->place);
    }
    connection->phase = READING;
    struct error err;
    ssize_t used = http_read(reader, data, &err);
    if (used < 0) {
        http_respond_error(&connection->request, &err);
        return 0;
    }
    if (reader->complete) {
        handle(connection);
    } else if (reader->has_head && !connection->invited_body &&
               http_header_has(&reader->headers, "expect", "100-continue")) {
        connection->invited_body = true;
        channel_write(connection->link, span_of_text("HTTP/1.1 100 Continue\r\n\r\n"));
    }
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
    return descriptors_check(DESCRIPTORS_KEPT_FROM_WORK, "the server", err);
}

static void on_accepted(void *ctx, int fd) {
    static const struct channel_events events = {
        .on_data = on_data, .on_end = on_end, .on_drained = on_drained};
    struct http_server *server = ctx;
    struct connection *connection = NEW(struct connection);
    connection->server = server;
    connection->link = link_accept(fd, &(struct link_options){.tls = server->options.tls});
    connection->request.remote_host = link_remote_host(connection->link);
    http_reader_init(&connection->reader, HTTP_REQUEST, HTTP_MAX_REQUEST_BYTES);
    DL_APPEND(server->connections, connection);
    channel_listen(connection->link, &events, connection);
    connection->place = (struct lobby_place){connection->link, fd, on_expelled, .ctx = connection};
    lobby_enter(&server->lobby, &connection->place);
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
    server->lobby = (struct lobby){"to the HTTP port have yet to authenticate",
                                   .capacity = options->max_waiting_links};
    listener_accept(listener, on_accepted, server);
    return server;
}

struct lobby *http_server_lobby(struct http_server *server) {
    return &server->lobby;
}

void http_server_stop(struct http_server *server) {
    listener_close(server->listener);
    while (server->connections)
        finish(server->connections);
    free_later(server);
}
