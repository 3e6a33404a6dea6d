/* Who may do what with an access request. All need `call->rights`. */
#pragma once

#include "gateway/core/call.h"
#include "model/access_request.h"

bool request_is_visible(const struct call *call, const struct access_request *request);

/* Each fails with ERR_DENIED, and says what is missing. */

/* In the call's namespace. */
MUST_USE int check_may_ask(const struct call *call, const char *job_id, struct error *err);
MUST_USE int check_may_decide(const struct call *call, const struct access_request *request,
                              struct error *err);
MUST_USE int check_may_revoke(const struct call *call, const struct access_request *request,
                              struct error *err);
