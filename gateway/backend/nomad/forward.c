#include "gateway/backend/nomad/forward.h"

#include "base/text.h"
#include "gateway/backend/nomad/exec.h"
#include "gateway/backend/nomad/identify.h"
#include "gateway/backend/nomad/logs.h"
#include "gateway/backend/nomad/probe.h"
#include "gateway/backend/nomad/query.h"
#include "gateway/cluster/regions.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/session/keeper.h"
#include "gateway/session/rights.h"
#include "stream/log_feed.h"

static bool calls(const struct call *call, const char *method) {
    return text_equal(call->endpoint->method, method);
}

static void cancel_identify(void *identify) {
    nomad_identify_cancel(identify);
}

static void cancel_probe(void *probe) {
    nomad_probe_cancel(probe);
}

static void on_probed(void *call, bool is_denied) {
    struct error err;
    if (is_denied) {
        error_denied(&err);
        call_answer(call, (struct answer){.err = &err});
    } else {
        call_run_here(call);
    }
}

/* The session that its owner returns to, if this gateway runs it. */
static const struct session_info *returned_to(const struct call *call) {
    const struct session_info *info =
        keeper_find(call->server->keeper, json_text_at(call->args, "SessionID"));
    return calls(call, ATTACH_METHOD) && info && text_equal(info->region, call->region) &&
                   session_is_own(call, info)
               ? info
               : NULL;
}

static void on_identified(void *ctx, const struct nomad_identity *who,
                          const struct error *failure) {
    struct call *call = ctx;
    const struct rpc_destination *nomad = region_named(call->server, call->region);
    struct error err;
    bool are_acls_off = who && !who->token && who->is_management;
    if (failure || (are_acls_off && origin_check_without_acls(&call->origin, call->server->config,
                                                              true, nomad->tls, &err) < 0)) {
        call_answer(call, (struct answer){.err = failure ? failure : &err});
        return;
    }
    call_assume(call, who->token, who->is_management);
    call_run_authenticated(call);
}

void nomad_authenticate(struct call *call, const struct rpc_destination *nomad) {
    call->pending.cancel = cancel_identify;
    call->pending.ctx = nomad_identify(call->server->pool, nomad,
                                       json_text_at(call->args, "AuthToken"), on_identified, call);
}

static void on_answer(void *call, const struct answer *answer) {
    call_answer(call, *answer);
}

static void pass_on(struct call *call, const struct rpc_destination *nomad) {
    struct error err;
    call->pending.cancel = nomad_query_cancel;
    call->pending.ctx =
        nomad_query(call, nomad, call->endpoint->method, call->args, on_answer, call, &err);
    if (!call->pending.ctx)
        call_answer(call, (struct answer){.err = &err});
}

void nomad_forward(struct call *call, const struct rpc_destination *nomad) {
    const struct session_info *session = returned_to(call);
    bool is_management = call->rights.acl && acl_allows(call->rights.acl, CAP_MANAGEMENT, "");
    if (calls(call, LOGS_METHOD)) {
        nomad_logs(call, nomad);
    } else if (calls(call, EXEC_METHOD)) {
        nomad_exec(call, nomad, is_management);
    } else if (!call->endpoint->is_served_locally) {
        pass_on(call, nomad);
    } else if (session && !is_management) {
        call->pending.cancel = cancel_probe;
        call->pending.ctx = nomad_probe(call->server->pool, nomad, session,
                                        json_text_at(call->args, "AuthToken"), on_probed, call);
    } else {
        call_run_here(call);
    }
}
