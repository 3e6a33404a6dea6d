/* The server that holds a node's link keeps that node's sessions: it lets callers in, audits,
 * records and revokes, and mirrors each session into the store. In front of Nomad, the gateway that
 * runs a session keeps it too. */
#pragma once

#include "gateway/core/endpoint.h"
#include "model/exec/exec.h"

/* Needs a loaded view, the audit log and the recordings. */
struct keeper *keeper_new(struct server *server);
/* Tells every caller why. */
void keeper_free(struct keeper *keeper, const struct error *why);
/* NULL unless this server keeps it. The store's copy follows within moments. */
const struct session_info *keeper_find(const struct keeper *keeper, const char *id);
size_t keeper_live_count(const struct keeper *keeper);

/* Starts the session that the keeper has admitted, and returns the stream of its owner; or NULL.
 * `request` has the exec_spec's fields and all that session_start wants. */
typedef struct frame_stream *session_begin_fn(struct call *call, const json_t *request,
                                              struct error *err);

/* Starts a session for an authorised call, which it answers. Takes `info`, in which only the target
 * need be filled in: namespace, job, allocation, task, node, `in_nomad`, `reaches_host`. */
void keeper_start(struct call *call, struct session_info *info, const struct exec_spec *spec,
                  session_begin_fn *begin);
/* The handlers of ATTACH_METHOD and JOURNAL_METHOD. */
void keeper_attach(struct call *call);
void keeper_take_journal(struct call *call);
/* `ids` lists the sessions that a node had when it linked. Its others are lost. */
void keeper_node_linked(struct keeper *keeper, const char *node_id, const json_t *ids);
void keeper_note_refusal(const struct call *call, const struct error *err);

/* For a session_begin_fn: runs the session in this server. Takes the source. */
MUST_USE struct frame_stream *keeper_host(struct keeper *keeper, const json_t *request,
                                          struct source *source, struct error *err);

/* For a live session that no keeper will ever end. The audit line follows the write. */
void session_mark_lost(const struct server *server, const struct session_info *stored,
                       const char *cause, struct txn *txn);
