/* Asks Nomad what has become of a session's task. */
#include "gateway/backend/nomad/backend_private.h"
#include "model/exec/task_fate.h"

#define ANSWER_TIMEOUT_MS 2000

struct question {
    const struct session_info *session;
    struct rpc_pool_call *call;
    struct operation *operation;
    fate_fn *done;
    void *ctx;
};

static void question_free(void *ctx) {
    struct question *question = ctx;
    question->operation->cancel = NULL;
    rpc_pool_call_cancel(question->call);
    free_later(question);
}

static void on_allocation(void *ctx, json_t *reply, const struct error *err) {
    struct question *question = ctx;
    question->call = NULL;
    question_free(question);
    question->done(question->ctx, task_fate(json_object_get(reply, "Alloc"), question->session));
}

void nomad_find_fate(struct backend *backend, const struct session_info *info,
                     const struct principal *owner, struct operation *operation, fate_fn *done,
                     void *ctx) {
    const struct nomad_backend *nomad = nomad_backend_of(backend);
    const char *token = owner ? nomad_token_for(nomad, info, owner) : nomad->servers->token;
    struct question *question = NEW(struct question);
    *question = (struct question){info, .operation = operation, .done = done, .ctx = ctx};
    *operation = (struct operation){question_free, question};
    json_auto_t *args = nomad_exec_arguments(backend, token ? token : "", info);
    question->call = rpc_pool_call(backend->server->pool, nomad->servers, "Alloc.GetAlloc", args,
                                   ANSWER_TIMEOUT_MS, on_allocation, question);
}
