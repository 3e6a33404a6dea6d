/* Resolves an ID prefix, as a user types it, to an entry of a list. */
#pragma once

#include "cli/core/request.h"

/* The one entry in `matches`, or an error that says that `prefix` matches none, or which. */
MUST_USE json_t *only_match(const struct vec *matches, const char *noun, const char *prefix,
                            struct error *err);
/* The entry whose ID is `prefix`, or else the only one that starts with it. */
MUST_USE json_t *match_id(const json_t *list, const char *noun, const char *prefix,
                          struct error *err);
/* The list for `noun`, with at least the entries whose ID starts with `prefix`. */
MUST_USE json_t *api_list_near(const struct api *api, const char *noun, const char *prefix,
                               struct error *err);
/* Fetches the list for `noun` ("job", "allocation" or "node"), and applies match_id. */
MUST_USE json_t *api_find(const struct api *api, const char *noun, const char *prefix,
                          struct error *err);
/* Like api_find, but a caller who may not list jobs gets an entry with just the ID as given. */
MUST_USE json_t *api_find_job(const struct api *api, const char *prefix, struct error *err);
/* Like api_find, in any namespace unless one is given. A whole ID that is not listed gets an entry
 * with just that, so that the call itself decides. */
MUST_USE json_t *api_find_alloc(const struct api *api, const char *prefix, struct error *err);
