/* Finds objects in the view, for a caller who may see them. */
#pragma once

#include "gateway/core/endpoint.h"

/* Judges the caller by the row's rule, and fills in `call->rights` and what the row `finds`. */
MUST_USE int lookup_object(struct call *call, struct error *err);

/* These need `call->rights`. */

/* Whether the caller of a stream may learn of the tasks of that job, or of ANY_JOB. */
bool lookup_sees(const struct call *call, const char *namespace, const char *job_id);
/* Fills in `call->alloc` and `call->job`. */
MUST_USE int lookup_alloc(struct call *call, const char *id, struct error *err);
/* Fills in `call->session`. */
MUST_USE int lookup_session(struct call *call, struct error *err);
