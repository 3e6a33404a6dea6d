/* An HTTP/1.1 client with one connection for each request. */
#pragma once

#include "base/buf.h"
#include "base/vec.h"
#include "http/proxy.h"

#define HTTP_MAX_RESPONSE_BYTES (512 * MIB)

/* Everything in it but `tls` is copied or used before http_fetch returns. */
struct http_fetch_request {
    struct address address;
    SSL_CTX *tls;            /* NULL for plain HTTP */
    const char *server_name; /* to verify; NULL for the address's host */
    const char *method;
    const char *target; /* path and query, escaped */
    struct string_map headers;
    struct span body;
    uint64_t timeout_ms;
    uint64_t connect_timeout_ms; /* see link_options */
    /* Optional: gets the body of a 200 as it arrives, and the timeout ends with the head. It may
     * cancel the fetch. */
    void (*on_body)(void *ctx, struct span data);
    const char *network;       /* see dial_start */
    size_t body_limit;         /* 0 for HTTP_MAX_RESPONSE_BYTES */
    const char *socket_path;   /* see link_options */
    const struct proxy *proxy; /* or NULL. Its own failures start with its name. */
};

struct http_response {
    int status;
    struct string_map headers; /* names in lower case */
    struct span body;
    struct channel *upgraded; /* with status 101: the connection, which the callback now owns */
};

/* Gets a response, valid during the call, or an error. */
typedef void http_fetch_fn(void *ctx, const struct http_response *response,
                           const struct error *err);

/* Calls `done` once, unless it is cancelled before. */
struct http_fetch *http_fetch(const struct http_fetch_request *request, http_fetch_fn *done,
                              void *ctx);
void http_fetch_cancel(struct http_fetch *fetch);
