/* Finds objects in the view, for a caller who may see them. */
#pragma once

#include "gateway/core/endpoint.h"

/* Judges the caller by the row's rule, and fills in `call->rights` and what the row `finds`. */
MUST_USE int lookup_object(struct call *call, struct error *err);

/* These need `call->rights`. */

/* Whether the call may do in `namespace` what it is about: a stream its permission, and any other
 * call what its row says. */
bool lookup_allows(const struct call *call, const char *namespace);
/* Fills in `call->alloc` and `call->job`. */
MUST_USE int lookup_alloc(struct call *call, const char *id, struct error *err);
/* Fills in `call->session`. */
MUST_USE int lookup_session(struct call *call, struct error *err);
