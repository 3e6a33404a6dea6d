/* A call that a server makes of itself, with a management token's rights and its own certificate's
 * role. It takes the same path as any other, also to another server. */
#pragma once

#include "gateway/dispatch/dispatch.h"

/* Takes `args`. Answers once, later, unless it is cancelled. */
struct internal_call *internal_call_start(struct server *server, const char *method, json_t *args,
                                          answer_fn *answered, void *ctx);
/* Takes NULL. */
void internal_call_cancel(struct internal_call *own);
