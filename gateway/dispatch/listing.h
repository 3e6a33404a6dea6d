/* Walks, filters and pages a row's listing. */
#pragma once

#include "gateway/core/endpoint.h"

#define LISTING_MAX_ENTRIES 1000

/* Returns one page, and sets `*next_token`, to free, unless the walk reached the list's end.
 *
 * With a page size, or for a whole list in pages, the work is bounded, whatever the order, the
 * filter and the caller's rights: by that many entries or LISTING_MAX_ENTRIES, by about 1 MiB of
 * JSON, by the records visited and by the time taken. So a page that has a next token may be short
 * or empty. Otherwise the page is the whole list.
 *
 * The query's index covers this page alone. A reply that joins pages must widen its index with
 * view_query_cover_prefixes when the first page has a next token, also to decide whether to block:
 * or a blocking query would sleep through changes to the later pages.
 *
 * Never page a list of Nomad's on a caller's behalf: across the namespaces "a" and "a-b", Nomad 1.6
 * repeats the first one's jobs for good. */
MUST_USE json_t *listing_run(const struct call *call, char **next_token, struct error *err);
/* Takes the result of a read, which may be NULL, and filters it if it is a list. */
MUST_USE json_t *listing_narrow(const struct call *call, json_t *result, struct error *err);
