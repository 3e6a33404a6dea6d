#include "gateway/backend/nomad/exec.h"

#include "base/text.h"
#include "gateway/backend/nomad/probe.h"
#include "gateway/backend/nomad/resolve.h"
#include "gateway/cluster/regions.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/session/keeper.h"
#include "model/exec/plain_command.h"
#include "stream/nomad/source.h"

struct exec_start {
    struct call *call;
    const struct rpc_destination *nomad;
    bool is_management;
    struct exec_spec *spec;
    struct nomad_resolve *resolve;
    struct session_info *info; /* once resolved */
    struct nomad_probe *probe;
};

static void release(void *ctx) {
    struct exec_start *start = ctx;
    nomad_resolve_cancel(start->resolve);
    nomad_probe_cancel(start->probe);
    session_info_freep(&start->info);
    exec_spec_freep(&start->spec);
    free(start);
}

static void refuse(struct exec_start *start, const struct error *err) {
    struct call *call = start->call;
    release(start);
    call_answer(call, (struct answer){.err = err});
}

static struct frame_stream *begin(struct call *call, const json_t *request, struct error *err) {
    const struct rpc_destination *nomad = region_named(call->server, call->region);
    /* Nomad has answered on one a moment ago. */
    struct rpc_peer *peer = rpc_pool_open_link(call->server->pool, nomad);
    if (!peer) {
        error_set(err, ERR_FAILED, "the link to Nomad broke before the command started");
        return NULL;
    }
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_decode(&exec_spec_type, request, err);
    CLEANUP(session_info_freep)
    struct session_info *info =
        record_decode(&session_info_type, json_object_get(request, "Session"), err);
    if (!spec || !info)
        return NULL;
    json_auto_t *target = nomad_exec_target(nomad, info, json_text_at(call->args, "AuthToken"));
    return keeper_host(call->server->keeper, request, nomad_source_open(peer, target, spec), err);
}

static void hand_to_keeper(struct exec_start *start) {
    keeper_start(start->call, TAKE(start->info), start->spec, begin);
    release(start);
}

static void on_probed(void *ctx, bool is_denied) {
    struct exec_start *start = ctx;
    struct error err;
    start->probe = NULL;
    if (is_denied) {
        error_denied(&err);
        refuse(start, &err);
    } else {
        hand_to_keeper(start);
    }
}

static struct session_info *describe(const struct nomad_target *target) {
    struct session_info *info = record_new(&session_info_type);
    text_replace(&info->namespace, target->namespace);
    text_replace(&info->job_id, target->job_id);
    text_replace(&info->alloc_id, target->alloc_id);
    text_replace(&info->task, target->task);
    text_replace(&info->node_id, target->node_id);
    text_replace(&info->node_name, target->node_name);
    info->in_nomad = true;
    info->reaches_host = text_equal(target->driver, "raw_exec");
    return info;
}

static void on_resolved(void *ctx, const struct nomad_target *target, const struct error *err) {
    struct exec_start *start = ctx;
    const struct call *call = start->call;
    start->resolve = NULL;
    if (err) {
        refuse(start, err);
        return;
    }
    start->info = describe(target);
    /* Nomad never says that a command has started, so its denial would follow the audited start. */
    if (start->is_management)
        hand_to_keeper(start);
    else
        start->probe = nomad_probe(call->server->pool, start->nomad, start->info,
                                   json_text_at(call->args, "AuthToken"), on_probed, start);
}

void nomad_exec(struct call *call, const struct rpc_destination *nomad, bool is_management) {
    struct error err;
    struct exec_start *start = NEW(struct exec_start);
    *start = (struct exec_start){call, nomad, is_management,
                                 .spec = record_decode(&exec_spec_type, call->args, &err)};
    call->pending.cancel = release;
    call->pending.ctx = start;
    if (!start->spec || exec_spec_validate(start->spec, &err) < 0 ||
        plain_command_check(start->spec, "Nomad", &err) < 0 ||
        !(start->resolve = nomad_resolve(call, nomad, on_resolved, start, &err)))
        refuse(start, &err);
}
