/* Joins a copy's session to the worker on this side. */
#pragma once

#include "cli/core/api.h"
#include "cli/cp/worker.h"

/* Finishes the worker. Returns the status to exit with, or -1. */
int transfer_run(const struct api *api, const json_t *start, bool is_upload, struct worker *worker,
                 struct error *err);
