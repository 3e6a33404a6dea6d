/* Carries out the operations that are recorded on the volumes of this server's nodes, and keeps
 * each volume's state in step with its node's. The node's calls are idempotent, so the server that
 * next holds a link repeats whatever has no outcome in the store. */
#pragma once

#include "gateway/core/server.h"

struct volume_worker *volume_worker_start(struct server *server);
void volume_worker_stop(struct volume_worker *worker);
