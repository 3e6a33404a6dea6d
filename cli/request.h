/* Requests that block until they are answered.
 *
 * `path` is a format whose only conversion is %s, and each argument is escaped for the URL. The
 * result is the answer's JSON (null for an empty one), or NULL with an error whose code is the
 * HTTP status.
 */
#pragma once

#include "cli/api.h"

MUST_USE PRINTF(3) json_t *api_get(const struct api *api, struct error *err, const char *path, ...);
/* A blocking query: waits a few seconds at most for a change after `*index`, and updates that.
 * Start with 0. */
MUST_USE PRINTF(4) json_t *api_await(const struct api *api, int64_t *index, struct error *err,
                                     const char *path, ...);
MUST_USE PRINTF(4) json_t *api_put(const struct api *api, const json_t *body, struct error *err,
                                   const char *path, ...);
MUST_USE PRINTF(3) json_t *api_delete(const struct api *api, struct error *err, const char *path,
                                      ...);

/* The one entry in `matches`, or an error that says that `prefix` matches none, or which. */
MUST_USE json_t *only_match(const struct vec *matches, const char *noun, const char *prefix,
                            struct error *err);
/* The entry whose ID is `prefix`, or else the only one that starts with it. */
MUST_USE json_t *match_id(const json_t *list, const char *noun, const char *prefix,
                          struct error *err);
/* The same, from the list of each "job", "allocation" or "node". */
MUST_USE json_t *api_find(const struct api *api, const char *noun, const char *prefix,
                          struct error *err);
/* The same, but a caller who may not list jobs gets an entry with just the ID as given. */
MUST_USE json_t *api_find_job(const struct api *api, const char *prefix, struct error *err);

/* A view of `api` in the namespace of `object`, if that has one. It owns nothing. */
struct api api_within(const struct api *api, const json_t *object);
