/* What the requests of several tables have in common.
 *
 * The dispatcher decodes a request before its caller is authorised. So a request keeps a body of
 * any size as JSON, which its handler decodes afterwards. */
#pragma once

#include "gateway/core/endpoint.h"

/* Reads or deletes an object by its name. */
struct name_request {
    char *name;
};

/* Writes an object. */
struct definition_request {
    char *name; /* from the route; may be empty */
    json_t *definition;
};

extern const struct record_type name_request_type, definition_request_type;

/* Of a call whose request is a name_request. */
const char *requested_name(const struct call *call);
/* record_decode for the body under the argument `key`, which an error names. */
MUST_USE void *decode_body(const struct record_type *type, const json_t *body, const char *key,
                           struct error *err);
/* The route and the body may both name what is written. Puts `routed`, the argument `key`, in
 * `*name` unless it is empty, and fails if the body has left another name there. */
MUST_USE int settle_name(char **name, const char *routed, const char *key, struct error *err);
/* The `written` of a row whose result is from job_submit or evaluation_add. */
void evaluation_written(struct call *call, json_t *result, int64_t revision);
