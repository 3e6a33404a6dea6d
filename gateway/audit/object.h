/* Names what an audited call acts on, as fields of its lines. Only the names and IDs that are
 * listed in object.c are taken from a request, so nothing else of a body or a query can reach the
 * log. */
#pragma once

#include "gateway/core/endpoint.h"

/* Adds what the request says, and what the server has found. */
void object_of_call(json_t *fields, const struct call *call);
/* Adds what only the start of a passed request's body says. It may end anywhere. */
void object_of_passed_body(json_t *fields, const struct call *call, struct span text);
/* Adds the ID that a row has given to a new token or volume. */
void object_of_result(json_t *fields, const json_t *result);
