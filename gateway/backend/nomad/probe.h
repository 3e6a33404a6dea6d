/* Asks Nomad whether a token may exec into a task, by an exec that cannot start a process. */
#pragma once

#include "model/exec/session.h"
#include "rpc/pool.h"

/* What Nomad's RPC wants for an exec into that session's task, but for the command. */
json_t *nomad_exec_target(const struct rpc_destination *nomad, const struct session_info *session,
                          const char *secret);

/* Calls `done` once and later, unless it is cancelled before. Only Nomad's own "Permission denied"
 * is a denial: no answer is none. */
struct nomad_probe *nomad_probe(struct rpc_pool *pool, const struct rpc_destination *nomad,
                                const struct session_info *session, const char *secret,
                                void (*done)(void *ctx, bool is_denied), void *ctx);
/* Takes NULL. */
void nomad_probe_cancel(struct nomad_probe *probe);
