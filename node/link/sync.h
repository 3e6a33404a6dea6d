/* Keeps the runner in step with the servers: runs what they place here, and reports how it goes. */
#pragma once

#include "node/alloc/checks/checks.h"
#include "rpc/peer.h"

/* A sync lasts as long as one link to a server. */
struct sync *sync_start(struct runner *runner, const struct checks *checks,
                        struct rpc_peer *server);
/* Both take a NULL `sync`. */
void sync_report(struct sync *sync, const struct alloc *alloc);
void sync_stop(struct sync *sync);
