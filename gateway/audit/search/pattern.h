/* The text that a search looks for: literally, and in any case. Use one on one thread only. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define PATTERN_MAX_BYTES 256

struct match {
    size_t start, end;
};

MUST_USE struct pattern *pattern_new(const char *text, struct error *err);
void pattern_freep(struct pattern **pattern);
/* The first match in `text` that starts at `from` or later. */
MUST_USE bool pattern_find(struct pattern *pattern, struct span text, size_t from,
                           struct match *match);
/* `line`, or if that is long the part round the match, to free. */
char *match_in_context(struct span line, struct match match);
