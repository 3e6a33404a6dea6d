/* Tells whether two readings of a file gave the same bytes. It is made for speed, not against a
 * forger, and uses no library because a copy may load nothing inside a task's root. */
#pragma once

#include "base/buf.h"

/* Returns `sum` with `data` mixed in. Both readings must be cut into the same pieces. */
uint64_t checksum_add(uint64_t sum, struct span data);
