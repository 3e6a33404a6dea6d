/* A network namespace with only loopback, which lasts while it is mounted on a file. Both calls
 * block, and are idempotent. */
#pragma once

#include "base/error.h"

MUST_USE int network_namespace_create(const char *path, struct error *err);
MUST_USE int network_namespace_destroy(const char *path, struct error *err);
