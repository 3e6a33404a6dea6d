/* yamux: many streams, each a channel, over one channel. It does no I/O of its own.
 *
 * Streams take turns and little is handed to the transport at a time, so a short write never
 * waits behind another stream's backlog. The transport is always read: a paused stream only stops
 * getting credit.
 */
#pragma once

#include "net/channel.h"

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
/* Call at a steady interval. Returns for how many calls in a row the peer has been silent.
 *
 * It pings a silent peer, and also one that is sending data: on a slow link, that peer's own ping
 * waits behind the data, and it would hear nothing else. */
unsigned yamux_tick(struct yamux *session);
/* Counts as hearing from the peer: the transport knows that the peer is taking data. */
void yamux_note_progress(struct yamux *session);
/* Whether, at some time in the last `period_ms`, a ping went unanswered from one tick to the next
 * although the peer was heard: queues then delay every call by seconds. */
bool yamux_was_congested(const struct yamux *session, uint64_t period_ms);
/* Whether any open stream was given to yamux_set_patient. */
bool yamux_has_patient_streams(const struct yamux *session);
/* Fails the streams that were not. */
void yamux_fail_impatient_streams(struct yamux *session, const struct error *err);

/* The peer learns of a stream with its first byte. If no stream can be opened, returns a channel
 * that fails. */
struct channel *yamux_open(struct yamux *session);
/* Replaces the protocol's 256 KiB. Both ends must set the same window before any stream. */
void yamux_set_initial_window(struct yamux *session, uint32_t window);
/* A half close, after what is queued. Only for a stream that the peer knows of. */
void yamux_end(struct channel *channel);
/* Lets the peer have this many bytes in flight on the stream, instead of 256 KiB. */
void yamux_widen(struct channel *channel, uint32_t window);
/* Marks a stream that cannot be resumed, for whose sake a silent link is worth waiting for. Does
 * nothing to a channel of another kind. */
void yamux_set_patient(struct channel *channel);
/* Closes the stream and tells the peer to drop it. Go's yamux mishandles the reset of a new stream.
 */
void yamux_reset(struct channel *channel);
/* The stream carries a terminal. Its short writes go first, and while it is open the other streams
 * keep the link's queue short (mux/flight.h). Does nothing to a channel of another kind. */
void yamux_set_terminal(struct channel *channel);
