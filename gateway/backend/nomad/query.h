/* One unary call to Nomad on a user's behalf, answered as Nomad's HTTP API would answer it. */
#pragma once

#include "gateway/dispatch/dispatch.h"
#include "rpc/pool.h"

/* Uses the token of `call`, and those of `args` that the method is known to take; the namespace is
 * the call's unless `args` has one. Calls `answered` once and later, unless it is cancelled before.
 * NULL with an error for a bad argument, or a method that does not pass through. */
MUST_USE struct nomad_query *nomad_query(const struct call *call,
                                         const struct rpc_destination *nomad, const char *method,
                                         const json_t *args, answer_fn *answered, void *ctx,
                                         struct error *err);
/* Takes a `struct nomad_query`, or NULL. */
void nomad_query_cancel(void *ctx);
