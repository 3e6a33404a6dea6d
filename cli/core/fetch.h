/* One request to the agent: with the user's secrets, through the environment's proxy, and after any
 * redirects. No secret follows one of those away from the agent. */
#pragma once

#include "cli/core/api.h"
#include "http/client.h"

/* Takes the method, target, headers, body, on_body and timeouts from `request`; 0 is the usual
 * timeout. `api` is copied, but what it points to must last. Calls `done` once, from the loop,
 * unless it is cancelled before: with a 200, a 101 that was asked for, or an error that says what
 * to do, whose code is the HTTP status if the agent refused. */
struct api_fetch *api_fetch(const struct api *api, const struct http_fetch_request *request,
                            http_fetch_fn *done, void *ctx);
void api_fetch_cancel(struct api_fetch *fetch);
