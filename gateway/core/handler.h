/* What the handlers of several tables share. */
#pragma once

#include "gateway/core/endpoint.h"

/* Set `err` and return NULL, as a failing handler does. */
json_t *deny(struct error *err);
PRINTF(3) json_t *refuse(struct error *err, enum error_code code, const char *format, ...);

/* A string argument; "" if it is absent. */
const char *call_text(const struct call *call, const char *key);
/* An argument decoded as a record, to free. */
MUST_USE void *call_record(const struct call *call, const char *key, const struct record_type *type,
                           struct error *err);
/* The route and the body may both name what is written. Puts the route's name, the argument `key`,
 * in `*name`, and fails if the body has left another there. */
MUST_USE int call_settle_name(const struct call *call, const char *key, char **name,
                              struct error *err);
bool call_allows(const struct call *call, enum capability capability, const char *name);
/* The keys of `table` that start with the request's "Prefix", to free. */
char *call_prefix(const struct call *call, const struct table *table);

/* For listings that several tables use. */
const char *alloc_namespace(const void *record);
const char *evaluation_namespace(const void *record);
