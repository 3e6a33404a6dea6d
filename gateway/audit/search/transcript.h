/* A page of a recording as text. */
#pragma once

#include "gateway/audit/search/rendering.h"

/* Blocks. The result has `Text`, whole lines that each start with their time and kind, and the
 * `Screen` for the next page. */
MUST_USE json_t *transcript_page(const struct render_request *request, struct span events,
                                 bool is_last, struct error *err);
