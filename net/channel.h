/* A two-way stream of bytes: a TCP or TLS link, a yamux stream, a WebSocket. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/loop.h"

/* Called from the loop, never from inside an operation. Any of them may close the channel. */
struct channel_events {
    /* Returns how many bytes it used. The rest is offered again: at once if some were used, or else
     * when more arrive. So a parser needs no buffer, but must bound what it leaves. */
    size_t (*on_data)(void *ctx, struct span data);
    /* Without an error the peer has finished sending, and may still be reading. With an error,
     * which may follow that, the channel is broken. The owner closes the channel in either case. */
    void (*on_end)(void *ctx, const struct error *err);
    /* Optional: what was queued has gone out. */
    void (*on_drained)(void *ctx);
    /* Optional: a dialled link is connected and verified. */
    void (*on_open)(void *ctx);
};

struct channel {
    const struct channel_ops *ops;
    const struct channel_events *events;
    void *ctx;
    struct usage *usage; /* NULL unless the channel has an accepted connection to itself */
    struct buf unread;
    struct error *failure;
    struct deferred wake;
    bool paused, closed, ended, end_reported, failure_reported;
};

/* Makes the caller the channel's owner. Unread bytes are offered to the new owner. */
void channel_listen(struct channel *channel, const struct channel_events *events, void *ctx);
/* Queues a copy, without limit: the writer bounds itself by channel_queued. On a WebSocket, each
 * call is one message. Does nothing on a broken channel. */
void channel_write(struct channel *channel, struct span data);
void channel_write_parts(struct channel *channel, const struct span *parts, size_t count);
size_t channel_queued(const struct channel *channel);
/* Holds back data and a clean end, but not a failure. */
void channel_pause(struct channel *channel, bool paused);
/* The bytes that a paused channel holds back. Its owner may use them up with channel_skip, which
 * unlike unpausing invites no more from the peer. */
struct span channel_peek(const struct channel *channel);
void channel_skip(struct channel *channel, size_t len);
/* Releases the channel; no event follows. What is queued is still sent, for a bounded time. Takes
 * NULL. */
void channel_close(struct channel *channel);

/* For implementations. */

struct channel_ops {
    void (*write)(struct channel *channel, const struct span *parts, size_t count);
    size_t (*queued)(const struct channel *channel);
    void (*pause_changed)(struct channel *channel);
    /* Frees the channel with free_later, now or when it has finished. */
    void (*close)(struct channel *channel);
};

/* These two call the owner, so only from the loop. */
void channel_deliver(struct channel *channel, struct span data);
void channel_drained(struct channel *channel);
/* These two are safe anywhere. */
void channel_end(struct channel *channel);
void channel_fail(struct channel *channel, const struct error *err);

size_t spans_length(const struct span *parts, size_t count);
