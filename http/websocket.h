/* A WebSocket as a channel, with its pings and its closing handshake.
 *
 * A server pings every 10 s, and gives a caller up only when its kernel stops answering: one that
 * sends no pong may only have stopped reading. That takes 9 s, or LINK_PATIENCE_MS for a caller who
 * cannot resume. A client gives up on a server that is silent.
 */
#pragma once

#include "net/channel.h"

#define WEBSOCKET_NORMAL 1000
#define WEBSOCKET_POLICY 1008
#define WEBSOCKET_INTERNAL 1011

struct websocket_options {
    bool is_client;
    bool is_patient; /* the peer cannot resume */
    /* If not 0, it writes text, and each on_data is one whole message of at most this size, which
     * must be used whole. Otherwise it writes binary, and what it reads is a stream of bytes. */
    size_t message_limit;
};

/* Takes a link that has been upgraded. */
struct channel *websocket_new(struct channel *link, const struct websocket_options *options);
/* Makes bytes count as queued until a pong shows that the peer has read them, so that a writer
 * cannot run far ahead of a slow reader. It has no effect on a peer that never sends a pong. */
void websocket_pace(struct channel *websocket);
/* What channel_close will tell the peer. After a normal close the peer may take as long as it
 * needs to read the rest. */
void websocket_set_close_reason(struct channel *websocket, uint16_t code, const char *reason);
