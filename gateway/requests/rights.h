/* Who may do what with an access request. */
#pragma once

#include "gateway/core/call.h"
#include "model/access_request.h"

/* Whether it is in force, and the store has been heard from lately enough to know. Takes NULL. */
bool access_request_holds(const struct server *server, const struct access_request *request);
/* The same, for that principal's own. */
bool access_request_is_granted_to(const struct server *server, const struct access_request *request,
                                  const struct principal *principal);
/* The principal's approved request for that job that lasts longest, or NULL. */
const struct access_request *access_request_find(const struct call *call, const char *namespace,
                                                 const char *job_id);

/* The rest need `call->rights`. */

bool request_is_visible(const struct call *call, const struct access_request *request);

/* Each fails with ERR_DENIED, and says what is missing. */

/* In the call's namespace. */
MUST_USE int check_may_ask(const struct call *call, const char *job_id, struct error *err);
MUST_USE int check_may_decide(const struct call *call, const struct access_request *request,
                              struct error *err);
MUST_USE int check_may_revoke(const struct call *call, const struct access_request *request,
                              struct error *err);
