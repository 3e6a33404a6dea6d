#pragma once

#include "gateway/core/endpoint.h"

/* Ends with a zeroed row. */
extern const struct endpoint access_request_endpoints[];
