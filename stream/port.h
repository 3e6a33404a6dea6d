/* One end of an exec stream, in frames, whatever dialect is spoken on its channel. */
#pragma once

#include "mux/channel.h"
#include "stream/frame.h"

struct rpc_peer;

/* Called from the loop, never from inside an operation. Any of them may close the port. */
struct port_events {
    void (*on_frame)(void *ctx, const struct frame *frame);
    /* The peer has gone, or broke the rules. The owner closes the port. */
    void (*on_end)(void *ctx, const struct error *err);
    /* Optional: what was queued has gone out. */
    void (*on_drained)(void *ctx);
};

struct port {
    const struct port_ops *ops;
    struct channel *channel;
    const struct port_events *events;
    void *ctx;
    bool cannot_resume; /* its caller's dialect has no way to */
    bool paused, closed;
};

/* Ports that speak orch.exec.v1. The first two take their channel. */
struct port *port_on_websocket(struct channel *websocket);
struct port *port_on_rpc_stream(struct channel *stream);
/* Two that are joined to each other. */
void port_pair(struct port *ends[2]);
/* A refusal arrives as an error frame. */
struct port *port_call(struct rpc_peer *peer, const char *method, const json_t *args);

/* Makes the caller its owner, and ends a pause. */
void port_listen(struct port *port, const struct port_events *events, void *ctx);
void port_pause(struct port *port, bool paused);
/* Queues the frame. Windows, not the port, bound the queue. */
void port_send(struct port *port, const struct frame *frame);
void port_send_fields(struct port *port, enum frame_type type, const json_t *fields);
/* Releases it; no event follows. What is queued is still sent. Takes NULL. */
void port_close(struct port *port);
/* Tells the peer why, then closes. */
void port_fail(struct port *port, const struct error *err);

/* For dialects. */

struct port_ops {
    void (*send)(struct port *port, const struct frame *frame);
    void (*pause_changed)(struct port *port);
    /* Frees the port with free_later. Its channel is already closed. */
    void (*release)(struct port *port);
};

/* Channel events whose context is a port. */
void port_on_channel_end(void *ctx, const struct error *err);
void port_on_channel_drained(void *ctx);
