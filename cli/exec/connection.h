/* Opens the WebSocket for a session, at the user's address or at another server that it named. */
#pragma once

#include "cli/core/api.h"
#include "home/frame_stream.h"
#include "net/dial.h"

/* Gets a stream, which it now owns, or an error. */
typedef void connection_fn(void *ctx, struct frame_stream *frames, const struct error *err);

/* Set the first three; zero the rest. */
struct connection {
    const struct api *api;
    connection_fn *done;
    void *ctx;
    struct http_fetch *upgrade;
    struct strings others;
    size_t turn; /* 0 for the user's address */
};

/* `retry` is NULL for the first attempt. A retry goes to the next address, and takes its timeout
 * from there. */
void connection_open(struct connection *connection, const char *path, const struct redial *retry);
void connection_cancel(struct connection *connection);
void connection_deinit(struct connection *connection);
