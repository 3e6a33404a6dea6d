#include "gateway/nomad/exec.h"

#include "base/id.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/nomad/resolve.h"
#include "stream/nomad/source.h"

struct exec_start {
    struct call *call;
    const struct rpc_destination *nomad;
    struct exec_spec *spec;
    struct nomad_resolve *resolve;
    json_t *target; /* once resolved, under the names of Nomad's RPC */
    struct rpc_connect *connect;
};

static void release(void *ctx) {
    struct exec_start *start = ctx;
    nomad_resolve_cancel(start->resolve);
    rpc_connect_cancel(start->connect);
    json_decref(start->target);
    exec_spec_freep(&start->spec);
    free(start);
}

/* Without an error, the port has been taken. */
static void finish(struct exec_start *start, const struct error *err) {
    struct call *call = start->call;
    release(start);
    call_answer(call, (struct answer){.err = err});
}

static int start_session(const struct exec_start *start, struct rpc_peer *peer, struct error *err) {
    return error_set(err, ERR_UNSUPPORTED, "exec in Nomad is not available");
}

static void on_connected(void *ctx, struct rpc_peer *peer, const struct error *failure) {
    struct exec_start *start = ctx;
    struct error err;
    start->connect = NULL;
    if (failure)
        finish(start, failure);
    else
        finish(start, start_session(start, peer, &err) < 0 ? &err : NULL);
}

static void on_resolved(void *ctx, const struct nomad_target *target, const struct error *err) {
    struct exec_start *start = ctx;
    start->resolve = NULL;
    if (err) {
        finish(start, err);
        return;
    }
    start->target = json_object();
    json_set_text(start->target, "Region", start->nomad->region);
    json_set_text(start->target, "AuthToken", json_text_at(start->call->args, "AuthToken"));
    json_set_text(start->target, "Namespace", target->namespace);
    json_set_text(start->target, "JobID", target->job_id);
    json_set_text(start->target, "AllocID", target->alloc_id);
    json_set_text(start->target, "Task", target->task);
    start->connect = rpc_pool_connect(start->call->server->pool, start->nomad, on_connected, start);
}

void nomad_exec(struct call *call, const struct rpc_destination *nomad) {
    struct error err;
    struct exec_start *start = NEW(struct exec_start);
    *start =
        (struct exec_start){call, nomad, .spec = record_decode(&exec_spec_type, call->args, &err)};
    call->on_cancel = release;
    call->ctx = start;
    if (!start->spec || exec_spec_validate(start->spec, &err) < 0 ||
        nomad_source_supports(start->spec, &err) < 0 ||
        !(start->resolve = nomad_resolve(call, nomad, on_resolved, start, &err)))
        finish(start, &err);
}
