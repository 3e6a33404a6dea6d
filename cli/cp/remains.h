/* A download from a task that has ended. No process can pack its files, so they are fetched one by
 * one and packed here, for the same worker that unpacks a session's archive. */
#pragma once

#include "cli/core/api.h"

/* `err` says why a session was refused, and stays the error unless the task has ended. `owner` is
 * the allocation or job as it was typed. Writes to the pipe `archive`. Returns 1 if it has left
 * something out and said so, 0, or -1. */
MUST_USE int copy_remains(const struct api *api, const struct invocation *invocation,
                          const char *owner, const char *source, int archive, struct error *err);
