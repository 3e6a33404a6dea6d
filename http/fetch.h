/* One request to a server outside the cluster, such as an identity provider, through libcurl.
 *
 * It speaks only http and https, and only a download follows redirects. As curl does, it takes a
 * proxy from https_proxy, http_proxy and no_proxy. The first fetch loads libcurl. */
#pragma once

#include <stdatomic.h>

#include "base/buf.h"
#include "base/error.h"

#define FETCH_DEFAULT_TIMEOUT_MS 10000
#define FETCH_DEFAULT_REPLY_BYTES (256 * KIB)

/* Only `url` is needed. Everything is copied. */
struct fetch_request {
    const char *url;
    const char *method;         /* GET, or with a body POST */
    const char *const *headers; /* "Name: value"; ends with NULL */
    struct span body;
    const char *ca_pem;     /* unless it is empty, trusted in place of the system's authorities */
    uint64_t timeout_ms;    /* for the whole exchange */
    size_t max_reply_bytes; /* of the body; a longer one is an error */
};

/* Borrowed for the length of the callback. */
struct fetch_reply {
    int status; /* any, also 302 or 500 */
    struct span body;
};

/* Gets a reply or an error, which may name the host but no more of the URL. The fetch is over, and
 * must not be cancelled. */
typedef void fetched_fn(void *ctx, const struct fetch_reply *reply, const struct error *err);

struct fetch *fetch_start(const struct fetch_request *request, fetched_fn *done, void *ctx);
/* Takes NULL. */
void fetch_cancel(struct fetch *fetch);

/* For a thread of its own, which makes one request after another and keeps its connection. */
struct fetcher {
    const atomic_bool *is_cancelled; /* setting it makes a request fail within a moment */
    void *connections;               /* starts as NULL */
};

/* AWS's signature, version 4. */
struct fetch_signature {
    const char *scope; /* "aws:amz:REGION:SERVICE" */
    const char *access_key, *secret_key;
};

/* Blocks. Returns the status, and appends the body to `reply`. */
MUST_USE int fetcher_run(struct fetcher *fetcher, const struct fetch_request *request,
                         const struct fetch_signature *signature, struct buf *reply,
                         struct error *err);
void fetcher_deinit(struct fetcher *fetcher);

/* For a process of its own: blocks, follows redirects, and writes the body to `fd`. Any status but
 * 2xx is an error. It connects to no link-local address. With `is_insecure`, any certificate is
 * accepted. */
MUST_USE int fetch_download(const struct fetch_request *request, bool is_insecure, int fd,
                            struct error *err);
