/* Finds a text in this server's index, among the recordings that a caller may read. */
#pragma once

#include <stdatomic.h>

#include "base/record.h"

#define LOOKUP_MAX_HITS 1000

struct lookup_request {
    char *text;
    char *recordings;           /* names, each with a space after it, in the order to search them */
    int64_t since_ns, until_ns; /* 0 for no bound */
    int64_t limit;              /* no further recording is begun after so many hits */
    int64_t per_session;
    char *account;
};

DECLARE_RECORD(lookup_request)

/* Blocks for about 2 s at most. The result has:
 *   Searched    how many of the recordings it got through
 *   Hits        each with `At`, its recording's place in the request, `OffsetMs` and `Line`
 *   Unindexed   the places of those that are on this disk, and not wholly in the index
 *   Archived    the places of those of which it searched all that the archive has
 * Fails with ERR_GONE if the index must be rebuilt. */
MUST_USE json_t *lookup_run(const char *path, const struct lookup_request *request,
                            const atomic_bool *is_cancelled, struct error *err);
