#include "gateway/dispatch/own_call.h"

struct own_call {
    struct call *call;
    struct deferred start;
    answer_fn *answered;
    void *ctx;
};

static void on_answer(void *ctx, const struct answer *answer) {
    AUTO_FREE struct own_call *own = ctx;
    own->answered(own->ctx, answer);
}

static void start(void *ctx) {
    call_run(((struct own_call *)ctx)->call);
}

struct own_call *own_call_start(struct server *server, const char *method, json_t *args,
                                answer_fn *answered, void *ctx) {
    struct own_call *own = NEW(struct own_call);
    const struct call request = {.server = server,
                                 .endpoint = endpoint_named(method),
                                 .args = args,
                                 .role = ROLE_SERVER,
                                 .source = ""};
    *own = (struct own_call){call_new(&request, on_answer, own), .answered = answered, .ctx = ctx};
    json_decref(args);
    call_assume(own->call, NULL, true);
    defer(&own->start, start, own);
    return own;
}

void own_call_cancel(struct own_call *own) {
    if (!own)
        return;
    defer_cancel(&own->start);
    call_cancel(own->call);
    free(own);
}
