/* What the files that implement relay.h share. */
#pragma once

#include "node/sessions/home_folder.h"
#include "node/sessions/home_server.h"
#include "node/sessions/relay.h"
#include "stream/bridge.h"

enum home_kind {
    HOME_EARLIER, /* of an earlier agent */
    HOME_CURRENT,
    HOME_IN_AGENT,
};

/* The connection to one home. */
struct home_link {
    struct relay *relay;
    struct home_link *prev, *next;
    enum home_kind kind;
    int directory; /* -1 without one; the current home's is borrowed */
    struct yamux *yamux;
    struct frame_stream *control;
    struct bridges bridges;
    struct timer tick;
    size_t unanswered_lists;
    json_t *ids; /* the last answer */
    bool is_aborted, has_said_goodbye;
};

/* Where a session's home is. It lasts until that home says that it has no such session. */
struct route {
    struct home_link *link;
    char *session_id;
    bool awaits_start;            /* which may still be on its way to the home */
    struct bridge *start;         /* while that is watched for a refusal */
    struct frame_stream *request; /* for the journal, until the home answers */
    struct bridge *journal;       /* from then on */
    struct timer retry;
};

struct relay {
    const struct node_config *config;
    struct runner *runner;
    const struct relay_events *events;
    void *ctx;
    struct rpc_peer *server;
    struct home_folder folder;
    struct home_server in_agent;
    struct home_link *links;
    struct tree routes; /* by session ID */
    struct timer listing, stopping;
    uint64_t lost_at_ms; /* when a home last died; 0 if none has */
    callback_fn *on_stopped;
    void *stopped_ctx;
};

/* relay.c */

/* Takes the request. */
struct frame_stream *home_link_call(struct home_link *link, const char *method, json_t *request);
/* Tells the home what has ended of an allocation. `alloc` is NULL if it is gone. */
void home_link_note_ends(const struct home_link *link, const char *alloc_id,
                         const struct alloc *alloc);

/* routes.c */

/* The home has listed the session. */
void route_add_listed(struct home_link *link, const char *session_id);
/* `start` carries the session's start to the home. */
void route_add_starting(struct home_link *link, const char *session_id, struct bridge *start);
/* The relay has another server, or none. */
void routes_follow_server(struct relay *relay);
void routes_remove(const struct home_link *link);
