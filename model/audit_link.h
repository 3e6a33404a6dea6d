/* The fields that end each line of the audit log and tie it to the one before:
 *
 *   ,"Chain":"<16 hex digits>","Seq":7,"Prev":"<line 6's Hash>","Hash":"<SHA-256>"}
 *
 * The hash is of all the line's bytes before ,"Hash". */
#pragma once

#include "base/sha256.h"

#define AUDIT_CHAIN_ID_DIGITS 16
/* Starts every line. It occurs nowhere else in one, because the quotes in a text are escaped. */
#define AUDIT_LINE_OPENING "{\"Time\":\""
/* The values of "After", on a line that lines may be missing before. */
#define AUDIT_AFTER_CRASH "crash"
#define AUDIT_AFTER_TRUNCATION "truncation"

struct audit_link {
    char chain[AUDIT_CHAIN_ID_DIGITS + 1];
    int64_t seq; /* from 1 */
    struct sha256_hex prev, hash;
};

/* What precedes the first line of a new chain. */
struct audit_link audit_link_origin(void);
/* Appends `object`, which is JSON, as the line after `link`, and moves `link` on to it. `after` may
 * be NULL. */
void audit_link_append(struct audit_link *link, struct span object, const char *after,
                       struct buf *out);
/* Reads the end of a line that has no line break. False if it has no link. */
MUST_USE bool audit_link_read(struct span line, struct audit_link *link);
/* Whether the line that `link` was read from has the hash that it states. */
bool audit_link_matches(const struct audit_link *link, struct span line);
