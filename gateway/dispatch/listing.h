/* Walks, filters and pages a row's listing. */
#pragma once

#include "gateway/endpoint.h"

/* Sets `*next_token`, to free, if more remains. */
MUST_USE json_t *listing_run(const struct call *call, char **next_token, struct error *err);
