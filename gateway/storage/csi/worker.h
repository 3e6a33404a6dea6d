/* Carries out what the store says of CSI volumes: creates and deletes them, and takes each claim
 * through its steps. Every step is idempotent and its end is stored, so the next leader goes on. */
#pragma once

#include "gateway/core/server.h"

struct csi_worker *csi_worker_start(struct server *server);
void csi_worker_stop(struct csi_worker *worker);
