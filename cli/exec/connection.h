/* Opens a session's WebSocket, at the user's address or at another server that an earlier response
 * listed. */
#pragma once

#include "cli/core/fetch.h"
#include "home/frame_stream.h"
#include "net/dial.h"

/* The callback owns `stream`. On failure it gets NULL and an error. */
typedef void connection_fn(void *ctx, struct frame_stream *stream, const struct error *err);

/* Set the first three; zero the rest. */
struct connection {
    const struct api *api;
    connection_fn *done;
    void *ctx;
    struct api_fetch *upgrade;
    struct buf key; /* the upgrade's Sec-WebSocket-Key */
    struct strings others;
    size_t turn; /* 0 for the user's address */
};

/* `retry` is NULL for the first attempt. A retry goes to the next address, with the timeout that
 * `retry` gives. */
void connection_open(struct connection *connection, const char *path, const struct redial *retry);
void connection_cancel(struct connection *connection);
void connection_deinit(struct connection *connection);
