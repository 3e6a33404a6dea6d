/* Asks Nomad every 10 s whether a token may still be in a session. */
#pragma once

#include "gateway/core/server.h"

/* The owner needs the rights of that exec, and anyone else a management token. Calls `lost` at most
 * once, with a cause for the user; it must still be stopped. Copies its arguments. */
struct nomad_recheck *nomad_recheck_start(struct server *server, const struct session_info *session,
                                          const char *secret, bool is_owner,
                                          void (*lost)(void *ctx, const char *cause), void *ctx);
/* Takes NULL. */
void nomad_recheck_stop(struct nomad_recheck *recheck);
