/* Deletes the files that are past `retention`, and the oldest while all are over `max_size_mb`. */
#pragma once

#include "gateway/config.h"

/* Blocks, and logs each deletion. Returns the size of what is left. */
int64_t retention_sweep(const char *root, const struct recording_config *config);
