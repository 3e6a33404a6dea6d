/* yamux: many streams, each a channel, over one channel. It does no I/O of its own.
 *
 * Streams take turns and little is handed to the transport at a time, so a short write never
 * waits behind another stream's backlog. The transport is always read: a paused stream only stops
 * getting credit.
 */
#pragma once

#include "mux/channel.h"

#define YAMUX_MAX_STREAMS 32768

struct yamux_events {
    /* The peer opened a stream, which the callback now owns. */
    void (*on_stream)(void *ctx, struct channel *stream);
    /* The session is over and its streams are failing. The owner closes it. */
    void (*on_failure)(void *ctx, const struct error *err);
};

/* Takes the transport. */
struct yamux *yamux_new(struct channel *transport, bool dialled, const struct yamux_events *events,
                        void *ctx);
/* Streams that are still open fail; their owners close them. */
void yamux_close(struct yamux *session);
/* Call at a steady interval: it pings a silent peer. Returns for how many calls in a row the peer
 * has been silent. */
unsigned yamux_tick(struct yamux *session);

/* The peer learns of a stream with its first byte. If none can be opened, the one returned fails.
 */
struct channel *yamux_open(struct yamux *session);
/* Replaces the protocol's 256 KiB. Both ends must call it, with one value, before any stream. */
void yamux_set_initial_window(struct yamux *session, uint32_t window);
/* A half close, after what is queued. Only for a stream that the peer knows of. */
void yamux_end(struct channel *channel);
/* Lets the peer have this many bytes in flight on the stream, instead of 256 KiB. */
void yamux_widen(struct channel *channel, uint32_t window);
/* Closes the stream and tells the peer to drop it. Go's yamux cannot take this on a new stream. */
void yamux_reset(struct channel *channel);
/* The stream carries a terminal, which has just had input. Its short writes go first from now
 * on, and for a few seconds, or until it closes, the others are paced. Does nothing to a channel of
 * another kind. */
void yamux_note_typing(struct channel *channel);
