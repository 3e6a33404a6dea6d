/* Tells the audit log and the webhook of each step of an access request that this server stores.
 * It watches the view, because a caller who hangs up cancels whatever would follow a commit. */
#pragma once

#include "gateway/core/server.h"

struct announcer *announcer_start(struct server *server);
/* Takes NULL. */
void announcer_stop(struct announcer *announcer);
