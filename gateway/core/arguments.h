/* Arguments by name, for rows that have no request type. */
#pragma once

#include "gateway/core/endpoint.h"

const char *call_text(const struct call *call, const char *key);
MUST_USE void *call_record(const struct call *call, const char *key, const struct record_type *type,
                           struct error *err);
/* The route and the body may both name what is written. Puts the route's name, the argument `key`,
 * in `*name`, and fails if the body has left another there. */
MUST_USE int call_settle_name(const struct call *call, const char *key, char **name,
                              struct error *err);

/* For listings that several tables use. */
const char *alloc_namespace(const void *record);
const char *evaluation_namespace(const void *record);
