/* The home's end of protocol.h. It serves one agent at a time, and its sessions go on between them.
 */
#pragma once

#include "home/service.h"

struct home_server_events {
    /* The agent has gone. */
    void (*on_disconnected)(void *ctx);
    void (*on_alloc_ended)(void *ctx, const char *alloc_id);
    void (*on_task_ended)(void *ctx, const char *alloc_id, const char *task);
    /* The agent has had the server closed. */
    void (*on_aborted)(void *ctx);
};

/* Set `home.open_source`. The events are optional; zero the rest. */
struct home_server {
    struct home home;
    const struct home_server_events *events;
    void *ctx;
    struct yamux *agent; /* NULL while there is none */
    struct frame_stream *control;
};

/* Takes the transport. Only while there is no agent. */
void home_server_connect(struct home_server *server, struct channel *transport);
/* Ends every session, and takes leave of the agent. Safe twice. */
void home_server_close(struct home_server *server, const char *cause);
