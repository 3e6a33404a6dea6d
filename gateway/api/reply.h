/* Runs a call that is no stream, and answers its HTTP request. */
#pragma once

#include "gateway/dispatch/dispatch.h"
#include "http/server.h"

/* Reads the body once the caller is judged. A list that is not asked for in pages is still made and
 * sent page by page, as fast as the caller reads. Shares the arguments of `call`. */
void reply_to_call(struct http_request *request, const struct incoming_call *call);
