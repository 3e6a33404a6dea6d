/* A session's keeper is the server that is attached to its home. The keeper manages the session: it
 * lets callers in, audits, records and revokes, and mirrors the session into the store. */
#pragma once

#include "gateway/core/backend.h"
#include "gateway/core/endpoint.h"

/* Needs a loaded view, the audit log, the recordings and the revoker. */
struct keeper *keeper_new(struct server *server);
/* Tells every caller why. Takes NULL. */
void keeper_free(struct keeper *keeper, const struct error *why);
/* NULL unless this server manages it. The store's copy follows within moments. */
const struct session_info *keeper_find(const struct keeper *keeper, const char *id);
/* Whether the session has ended, and it is still being found out why. */
bool keeper_awaits_cause(const struct keeper *keeper, const char *id);
/* Whether this server is attached to the session's home, or has heard its end from there. */
bool keeper_is_in_charge(const struct keeper *keeper, const char *id);
size_t keeper_live_count(const struct keeper *keeper);

/* For authorised calls, which they answer. */

/* Starts `call->new_session`, which it takes. No session may have its ID. */
void keeper_start(struct call *call, const struct exec_spec *spec, const struct participant *owner);
/* Attaches the caller to the session of `call->target`. */
void keeper_attach(struct call *call, const struct participant *who, const char *reason);

/* Kills a session that this server is in charge of, where the store cannot carry the kill. */
void keeper_kill(struct keeper *keeper, const char *id, const char *cause);

/* For back ends. */

/* Takes over a session that is not managed here yet, and takes `info`. A journal must follow. */
void keeper_adopt(struct keeper *keeper, struct backend *backend, struct session_info *info);
/* Takes the stream on which a managed session's home reports. False, and it takes nothing, if the
 * session cannot have a home yet. `reaches_host` is what the home knows of its driver. */
bool keeper_take_journal(struct keeper *keeper, const char *id, bool reaches_host,
                         struct frame_stream *journal);
/* Whether the session has begun, and a cut would cost none of its callers anything. */
bool keeper_may_change_way(const struct keeper *keeper, const char *id);
/* A shim is reached anew. Its callers, if it still has any, are made to resume. */
void keeper_change_way(struct keeper *keeper, const char *id, bool has_companion);
/* Each does nothing unless the session is managed here and live. The first ends the session; the
 * second only lets go of one whose node no longer has it; the third gives up on its shim. */
void keeper_terminate(struct keeper *keeper, const char *id, const struct error *why);
void keeper_release(struct keeper *keeper, const char *id, const struct error *why);
void keeper_lose(struct keeper *keeper, const char *id, const struct error *why);
/* Asks the back end soon whether a session in the store is lost. */
void keeper_review(struct keeper *keeper, const char *id);

/* After this long with no keeper, a shim has ended a session by itself. */
uint64_t shim_patience_ms(const struct server *server);
/* For a live session that no keeper will ever end. The audit line follows the write. */
void session_mark_lost(const struct server *server, const struct session_info *stored,
                       const char *cause, struct txn *txn);
