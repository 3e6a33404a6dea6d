/* Requests that block until they are answered.
 *
 * `path` is a format whose only conversion is %s, and each argument is escaped for the URL. The
 * result is the answer's JSON (null for an empty one), or NULL with an error whose code is the
 * HTTP status.
 */
#pragma once

#include "cli/core/api.h"

MUST_USE PRINTF(3) json_t *api_get(const struct api *api, struct error *err, const char *path, ...);
/* Also replaces `*next_token` with the token of the list's next page, or "" after the last. */
MUST_USE PRINTF(4) json_t *api_get_page(const struct api *api, char **next_token, struct error *err,
                                        const char *path, ...);
/* A blocking query: waits a few seconds at most for a change after `*index`, and updates that.
 * Start with 0. */
MUST_USE PRINTF(4) json_t *api_await(const struct api *api, int64_t *index, struct error *err,
                                     const char *path, ...);
MUST_USE PRINTF(4) json_t *api_put(const struct api *api, const json_t *body, struct error *err,
                                   const char *path, ...);
MUST_USE PRINTF(3) json_t *api_delete(const struct api *api, struct error *err, const char *path,
                                      ...);

/* A shallow copy of `api` in the namespace of `object`, if that has one. Never deinit it. */
struct api api_within(const struct api *api, const json_t *object);
