/* The server half of an agent. */
#pragma once

#include "gateway/core/server.h"

/* Calls `ready` once: when it serves, or with the reason why it cannot. Stop it in either case. */
struct server *server_start(const struct server_config *config,
                            void (*ready)(void *ctx, const struct error *err), void *ctx);
/* Frees the server, then calls `done`. */
void server_stop(struct server *server, callback_fn *done, void *ctx);

/* Makes one call from inside the agent, with a management token's rights, and logs a failure. Takes
 * `args`. */
void server_call(struct server *server, const char *method, json_t *args);

/* Adds every row of every table of endpoints. */
void server_list_endpoints(struct vec *rows);
