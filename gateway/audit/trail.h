/* The two lines of an audited call: `call` before it is served, and `result` when it ends. */
#pragma once

#include "gateway/audit/effect.h"
#include "gateway/audit/log.h"

/* Starts zeroed. */
struct trail {
    json_t *fields; /* once the call is announced */
    struct account account;
    bool is_expendable; /* its lines may be left out */
    struct audit_write *awaited;
    struct call *call;
    callback_fn *go_on;
};

/* Announces a call that is audited, once however often it starts over. Then it calls `go_on` with
 * the call, or refuses the call. Either may happen before it returns. */
void trail_begin(struct trail *trail, struct call *call, callback_fn *go_on);
/* Writes the outcome, also of a call that was refused before trail_begin. `answer` is NULL if the
 * caller has left. After that it does nothing with a NULL `answer`. */
void trail_end(struct trail *trail, const struct call *call, const struct answer *answer);
