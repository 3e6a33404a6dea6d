#include "gateway/dispatch/internal_call.h"

struct internal_call {
    struct call *call;
    struct deferred start;
    answer_fn *answered;
    void *ctx;
};

static void on_answer(void *ctx, const struct answer *answer) {
    AUTO_FREE struct internal_call *own = ctx;
    own->answered(own->ctx, answer);
}

static void start(void *ctx) {
    call_run(((struct internal_call *)ctx)->call);
}

struct internal_call *internal_call_start(struct server *server, const char *method, json_t *args,
                                          answer_fn *answered, void *ctx) {
    struct internal_call *own = NEW(struct internal_call);
    const struct call request = {.server = server,
                                 .endpoint = endpoint_named(method),
                                 .args = args,
                                 .role = ROLE_SERVER,
                                 .source = ""};
    *own = (struct internal_call){call_new(&request, on_answer, own), .answered = answered,
                                  .ctx = ctx};
    json_decref(args);
    call_assume(own->call, NULL, true);
    defer(&own->start, start, own);
    return own;
}

void internal_call_cancel(struct internal_call *own) {
    if (!own)
        return;
    defer_cancel(&own->start);
    call_cancel(own->call);
    free(own);
}
