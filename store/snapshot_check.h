/* What can be told of a snapshot without knowing its tables. */
#pragma once

#include <jansson.h>

#include "base/error.h"

#define SNAPSHOT_FORMAT 1

/* Of the document's "State". To free. */
char *snapshot_checksum(const json_t *state);
/* Checks the format and the checksum. */
MUST_USE int snapshot_verify(const json_t *document, struct error *err);
