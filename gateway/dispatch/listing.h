/* Walks, filters and pages a row's listing. */
#pragma once

#include "gateway/endpoint.h"

/* Sets `*next_token`, to free, if more remains. */
MUST_USE json_t *listing_run(const struct call *call, char **next_token, struct error *err);
/* Takes the result of a read, which may be NULL, and filters it if it is a list. */
MUST_USE json_t *listing_narrow(const struct call *call, json_t *result, struct error *err);
