/* The agent's part in sessions: it finds their homes, and relays frames between those and its
 * server. It holds nothing that a session needs, so the next agent can carry on.
 *
 * New sessions go to a process of this release, which is started for the first of them. Only those
 * that a driver plugin runs have their home in the agent. */
#pragma once

#include "home/session.h"
#include "node/alloc/runner.h"
#include "node/sessions/protocol.h"

#define REMOTE_EXEC_DISABLED "remote exec is disabled on this node"

struct rpc_peer;

struct relay_events {
    /* Answers relay_list. Borrows the array of IDs. */
    void (*on_listed)(void *ctx, json_t *ids);
    /* A home has died with its sessions. The server must be told anew which there are, and no frame
     * may reach it before: it would take an error for a refusal of a start that may have run. */
    void (*on_home_lost)(void *ctx, const struct error *err);
};

/* Blocks. Takes up the homes that earlier agents left. */
struct relay *relay_open(const struct node_config *config, struct runner *runner,
                         const struct relay_events *events, void *ctx);
/* Ends the sessions that cannot outlive the agent, or with `ends_all` every one. Calls `done` once
 * the server has been sent their ends. */
void relay_stop(struct relay *relay, bool ends_all, callback_fn *done, void *ctx);
/* After stopping, and after the link has been closed. */
void relay_free(struct relay *relay);

/* Asks every home for its sessions. A second call replaces the first. */
void relay_list(struct relay *relay);
/* The server that keeps the sessions from now on, or NULL. */
void relay_set_server(struct relay *relay, struct rpc_peer *server);
/* Call after each change of an allocation. */
void relay_note_alloc(struct relay *relay, const struct alloc *alloc);

/* Takes `caller` unless it fails. `plan` is NULL for a command in a plugin's task. */
MUST_USE int relay_start(struct relay *relay, const struct session_order *order,
                         const struct exec_spec *spec, const struct source_plan *plan,
                         struct frame_stream *caller, struct error *err);
/* Takes `caller`, and tells it of a refusal. */
void relay_attach(struct relay *relay, const struct attach_order *order,
                  struct frame_stream *caller);
