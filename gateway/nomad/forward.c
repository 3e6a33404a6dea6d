#include "gateway/nomad/forward.h"

#include "base/text.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/nomad/exec.h"
#include "gateway/nomad/query.h"

static void on_answer(void *call, const struct answer *answer) {
    call_answer(call, *answer);
}

void nomad_forward(struct call *call, const struct rpc_destination *nomad) {
    if (text_equal(call->endpoint->method, EXEC_METHOD)) {
        nomad_exec(call, nomad);
        return;
    }
    struct error err;
    call->on_cancel = nomad_query_cancel;
    call->ctx = nomad_query(call, nomad, call->endpoint->method, call->args, on_answer, call, &err);
    if (!call->ctx)
        call_answer(call, (struct answer){.err = &err});
}
