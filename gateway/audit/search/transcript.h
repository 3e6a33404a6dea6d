/* A page of a recording as text. */
#pragma once

#include "gateway/audit/search/rendering.h"

/* Of events. Short lines grow several times over as text, and must still fit in a page. */
#define TRANSCRIPT_PAGE_BYTES (128 * KIB)

/* Blocks. The result has `Text`, whole lines that each start with their time and kind, and the
 * `Screen` for the next page. `Missing` names what could not be rendered, or did not fit. */
MUST_USE json_t *transcript_page(const struct render_request *request, struct span events,
                                 bool is_last, struct error *err);
