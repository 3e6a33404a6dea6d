#pragma once

#include "base/error.h"

/* From here on the process can only compute, read and write what it has open, and end. Its memory,
 * its time and the size of what it writes are capped. */
MUST_USE int confine(size_t max_output_bytes, struct error *err);
