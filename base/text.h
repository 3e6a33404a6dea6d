/* Small operations on C strings. */
#pragma once

#include <string.h>

#include "base/memory.h"

static inline bool text_equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

/* What follows `prefix` in `text`, or NULL if `text` does not start with it. */
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* Frees `*field` and puts a copy of `text` there. */
void text_replace(char **field, const char *text);
/* Like text_replace, but only if `*field` is empty. */
void text_default(char **field, const char *text);
/* Copies what fits, in whole characters. Bytes that are not UTF-8 become '?'. */
void text_copy(char *to, size_t size, const char *text);
/* Like text_copy, into a new string of at most `max_bytes` that the caller frees. */
char *text_cut(const char *text, size_t max_bytes);
/* A copy in which control characters are escaped, safe for a terminal or a log line. */
char *text_printable(const char *text);
/* A whole decimal number in [min, max]. */
MUST_USE bool text_to_int(const char *text, int64_t min, int64_t max, int64_t *out);
/* Go's spellings: 1, t, true, 0, f, false. */
MUST_USE bool text_to_bool(const char *text, bool *out);
/* Whether `text` matches `pattern`, in which '*' is any run of characters and nothing else is
 * special. */
bool text_matches(const char *text, const char *pattern);

/* The entry of `names`, which ends with NULL, that is most like `typed`; NULL if none is close. */
const char *nearest_name(const char *typed, const char *const *names);
/* `; did you mean "NAME"?`, or "" if no name is close. To free. */
char *suggestion_for(const char *typed, const char *const *names);
