/* An HTTP/1.1 server. A connection serves one request at a time. */
#pragma once

#include "http/message.h"
#include "net/budget.h"
#include "net/listener.h"
#include "net/tls.h"

#define HTTP_MAX_REQUEST_BYTES (4 * MIB)
#define HTTP_UNKNOWN_LENGTH SIZE_MAX

/* Valid until it is answered, upgraded or cancelled. */
struct http_request {
    const char *method;
    const char *path, *query; /* still escaped */
    const struct string_map *headers;
    size_t unread_body; /* the body's length; HTTP_UNKNOWN_LENGTH, or 0 if none is left */
    struct span body;
    const struct channel *link;
    const char *remote_host;
    bool takes_chunks;               /* in the reply */
    struct string_map reply_headers; /* the handler adds to them */
    /* Set by a handler that answers later: the caller has gone. */
    callback_fn *on_cancel;
    void *ctx;
};

struct http_server_options {
    SSL_CTX *tls;                /* NULL for plain HTTP */
    size_t max_links_per_client; /* 0 for no limit; upgraded connections do not count */
    /* Gets a request as soon as its head is there. Must end, now or later, with a response or by
     * taking the connection. */
    void (*on_request)(void *ctx, struct http_request *request);
    void *ctx;
    /* Each request starts here, under its address. The handler may assign it elsewhere. */
    struct budget *strangers;
    uint64_t handshake_timeout_ms; /* until the first byte of a request; 0 for 30 s */
};

/* Takes the listener. */
struct http_server *http_server_start(struct listener *listener,
                                      const struct http_server_options *options);
/* Cancels the requests that are unanswered. */
void http_server_stop(struct http_server *server);

/* Calls `arrived` with the request's `ctx` once `body` is set, unless the request is cancelled. A
 * request that is answered with its body unread closes its connection. */
void http_read_body(struct http_request *request, size_t limit, callback_fn *arrived);
/* The same for the next piece of a body of any length. `unread_body` is 0 with the last. */
void http_read_body_part(struct http_request *request, callback_fn *arrived);

/* With an empty `content_type`, there is no such header. */
void http_respond(struct http_request *request, int status, const char *content_type,
                  struct span body);
/* The code is the status, and the message is the body. Aborts a reply that has begun. */
void http_respond_error(struct http_request *request, const struct error *err);
/* Answers in parts, with the `status` of the first. Calls `drained` with the request's `ctx` once
 * this part has gone out; the last part has none. */
void http_respond_part(struct http_request *request, int status, const char *content_type,
                       struct span part, callback_fn *drained);
/* Closes the connection, so that a reply in parts shows as incomplete. */
void http_abort(struct http_request *request);
/* Hands over the connection, for the caller to answer on. */
struct channel *http_take_connection(struct http_request *request);
