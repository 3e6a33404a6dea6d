/* Finds the row for an HTTP method and path. */
#pragma once

#include "gateway/core/endpoint.h"

/* Adds the route's {Parameters} to `parameters`. */
MUST_USE const struct endpoint *route_find(const struct server *server, const char *method,
                                           const char *path, const char *query, json_t *parameters,
                                           struct error *err);
/* The value of the Allow header for a path, to free. */
char *route_methods(const struct server *server, const char *path, const char *query);
/* A row that takes PUT has effects, also where Nomad's API has it take GET. */
bool route_has_effects(const struct endpoint *row);
