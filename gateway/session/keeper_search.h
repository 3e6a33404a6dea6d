/* Finds a session's keeper by asking the other servers, since a full store does not name it. */
#pragma once

#include "gateway/core/endpoint.h"

/* Answers with "Kept". */
#define IS_KEPT_METHOD "Session.IsKept"

/* Forwards the call to the server that is in charge of the session. If no server that can be
 * reached is, `not_found` takes the call over, at once or later. */
void keeper_search(struct call *call, const char *session_id, void (*not_found)(struct call *call));
