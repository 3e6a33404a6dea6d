/* All that keeps a job from being accepted, gathered so that its author learns it at once. Each is
 * a line like "PLACE: CAUSE". */
#pragma once

#include "base/error.h"
#include "base/vec.h"

#define MAX_REFUSALS 100

/* Does nothing past MAX_REFUSALS. */
PRINTF(2) void refusals_add(struct strings *refusals, const char *format, ...);
/* An ERR_INVALID that names each cause once, as far as they fit, and counts the rest. Returns -1.
 */
int refusals_error(const struct strings *refusals, struct error *err);
