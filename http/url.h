/* Percent-encoding. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/vec.h"

/* For one path segment or query value; to free. */
char *url_escape(const char *text);
/* NULL for a bad escape or a NUL. In a query, '+' is a space. */
char *url_unescape(struct span text, bool in_query);
/* Decodes an absolute path, and drops its empty segments, "." and "..". To free; NULL as above. */
char *url_clean_path(const char *escaped);
/* Escapes each segment; to free. */
char *url_escape_path(const char *path);
/* Of a parameter that repeats, the first counts, as in Nomad. */
MUST_USE int url_parse_query(const char *query, struct string_map *out, struct error *err);
