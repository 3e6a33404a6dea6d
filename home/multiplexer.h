/* Many TCP connections in one session: a source whose bytes are yamux, with a stream for each
 * connection. One runs at each end. It never pings or times out, so it outlasts whatever the
 * session outlasts. Closing it resets its connections; the end of its input first lets those
 * that have ended both ways deliver their last bytes. In a session of the kind `forward` the
 * caller opens them, and in one of the kind `listen` the task's end. docs/protocol.md has the
 * bytes.
 *
 * A connection's local end is any source. It keeps to `read_limit` and `pause`, reports the end of
 * its output for a half close, exits when it is done, and fails to reset the connection.
 *
 * A connection reserves its buffers when it opens, so only a new one is ever refused. It
 * takes 48 KiB, and busy ones together up to a quarter of the account's share more: a share of
 * 4 MiB carries at least 64. Beside these, the source queues about 512 KiB of output at most. */
#pragma once

#include "base/quota.h"
#include "home/source.h"
#include "net/address.h"

#define MULTIPLEXER_MAX_CONNECTIONS 4096

/* What the task's end needs of its home. `ctx` is the one given with it. */
struct multiplexer_server {
    /* A source for the port. An ERR_INVALID fails the whole multiplexer; any other error refuses
     * only this connection. */
    struct source *(*dial)(void *ctx, const char *port, struct error *err);
    /* The multiplexer has been closed. */
    void (*release)(void *ctx);
    struct quota *descriptors, *memory;
};

/* The task's end of a forward. `server` must outlive the source. Connections are charged to
 * `account`. */
struct source *multiplexer_serve(const struct multiplexer_server *server, const char *account,
                                 void *ctx);
/* The same for a listen, on the loopback of `network` (see dial_start); port 0 is any. It never
 * dials. If it fails, `release` is not called. */
MUST_USE struct source *multiplexer_listen(const struct multiplexer_server *server,
                                           const char *account, void *ctx, uint16_t port,
                                           const char *network, struct error *err);
/* Stops listening, and has the source report this failure. */
void multiplexer_fail(struct source *multiplexer, const struct error *err);

/* A connection was refused or has broken, and has been reset. Must not close the multiplexer. */
typedef void multiplexer_problem_fn(const char *port, const char *cause);

/* The caller's end of a forward. */
struct source *multiplexer_new(multiplexer_problem_fn *on_problem);
/* Takes `local`, and joins it to the port. May report a problem at once. */
void multiplexer_connect(struct source *multiplexer, const char *port, struct source *local);

bool multiplexer_is_idle(const struct source *multiplexer);

/* Both are called from inside the multiplexer's `write`, and must not close it. */
struct multiplexer_acceptor {
    /* Comes first, and once. */
    void (*on_listening)(void *ctx, uint16_t port);
    /* The local end for a connection from `origin` in the task, which the multiplexer takes; or
     * NULL and an error to reset it. */
    struct source *(*accept)(void *ctx, const struct address *origin, struct error *err);
};

/* The caller's end of a listen. `acceptor` must outlive the source. */
struct source *multiplexer_accept(const struct multiplexer_acceptor *acceptor, void *ctx,
                                  multiplexer_problem_fn *on_problem);
