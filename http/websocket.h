/* A WebSocket as a channel, with its pings and its closing handshake. A server's frames are
 * libwebsockets' (lws_adapter.h). A client's are written by hand, because lws's client is slow.
 *
 * A server pings every 10 s, and gives a caller up only when its kernel stops answering: a caller
 * that sends no pong may only have stopped reading. That takes 9 s, or LINK_PATIENCE_MS for a
 * caller who cannot resume. A client gives up on a server that is silent.
 */
#pragma once

#include "http/lws_adapter.h"

struct http_request;

struct websocket_options {
    bool is_client;
    struct lws_adapter *adapter; /* a server's, which the WebSocket takes */
    bool is_patient;             /* the peer cannot resume */
    /* For a server. If not 0, it writes text, and each on_data is one whole message of at most this
     * size, which must be used whole. Otherwise messages are binary, and read as a stream. */
    size_t message_limit;
};

/* Checks the request, answers it with 101 and its `reply_headers`, and takes its connection. On
 * failure the request is still to be answered. */
MUST_USE struct channel *websocket_accept(struct http_request *request,
                                          struct websocket_options options, struct error *err);
/* Takes a link whose upgrade the server has granted, or `options->adapter` is about to. */
struct channel *websocket_new(struct channel *link, const struct websocket_options *options);
/* Makes bytes count as queued until a pong shows that the peer has read them, so that a writer
 * cannot run far ahead of a slow reader. It has no effect on a peer that never sends a pong. */
void websocket_pace(struct channel *websocket);
/* What channel_close will tell the peer, unless the peer has closed first or broken a rule. After a
 * normal close the peer may take as long as it needs to read the rest. */
void websocket_set_close_reason(struct channel *websocket, enum websocket_close_code code,
                                const char *reason);
