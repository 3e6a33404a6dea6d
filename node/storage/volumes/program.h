/* Runs a plugin's executable. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/vec.h"

struct program_limits {
    int64_t timeout_ms;
    int cancel; /* a descriptor that becomes readable, or -1 */
};

/* Blocks. Past a limit, or with too much output, its whole process group is killed. `*reply` is
 * what it printed, or NULL if that is not JSON; the caller releases it even after a failure. */
MUST_USE int program_run(const char *path, const char *operation, const struct strings *env,
                         struct program_limits limits, json_t **reply, struct error *err);
