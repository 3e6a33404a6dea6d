/* Many TCP connections in one session: a source whose bytes are yamux, with a stream for each
 * connection. One runs at each end. It never pings or times out, so it outlasts whatever the
 * session outlasts. Closing it resets its connections. docs/protocol.md has the bytes.
 *
 * A connection reserves its buffers when it opens, so only a new one is ever refused. It
 * takes 48 KiB, and busy ones together up to a quarter of the account's share more: a share of
 * 4 MiB carries at least 64. Beside these, the source queues about 512 KiB of output at most. */
#pragma once

#include "base/quota.h"
#include "home/source.h"

#define MULTIPLEXER_MAX_CONNECTIONS 4096

/* How the node's end connects to ports. `ctx` is the one given to multiplexer_serve. */
struct multiplexer_dialer {
    /* A socket source for the port. An ERR_INVALID fails the whole multiplexer; any other error
     * refuses only this connection. */
    struct source *(*dial)(void *ctx, const char *port, struct error *err);
    /* The multiplexer has been closed. */
    void (*release)(void *ctx);
    struct quota *descriptors, *memory;
};

/* `dialer` must outlive the source. Connections are charged to `account`. */
struct source *multiplexer_serve(const struct multiplexer_dialer *dialer, const char *account,
                                 void *ctx);

/* A connection was refused or has broken, and has been reset. Must not close the multiplexer. */
typedef void multiplexer_problem_fn(const char *port, const char *cause);

/* The caller's end. */
struct source *multiplexer_new(multiplexer_problem_fn *on_problem);
/* Takes `socket`, a socket source, and joins it to the port. May report a problem at once. */
void multiplexer_connect(struct source *multiplexer, const char *port, struct source *socket);
