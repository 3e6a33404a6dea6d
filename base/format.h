/* The version that every stored file and record carries. See docs/formats.md. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* ERR_UNSUPPORTED if `found` is newer than `known`. The caller adds the name of the file. */
MUST_USE int format_check(int64_t found, int known, struct error *err);
