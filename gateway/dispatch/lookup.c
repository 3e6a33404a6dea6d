#include "gateway/dispatch/lookup.h"

#include "base/text.h"
#include "gateway/access/refusal.h"
#include "gateway/audit/archive/archive.h"
#include "gateway/cluster/node_links.h"
#include "gateway/session/keeper.h"
#include "gateway/session/rights.h"

static bool lookup_allows(const struct call *call, const char *namespace) {
    const struct endpoint *endpoint = call->endpoint;
    if (endpoint->stream)
        return acl_may_seek(call->rights.acl, call->permission.action, namespace, ANY_JOB);
    if (endpoint->allows)
        return endpoint->allows(call, namespace);
    return endpoint->access != ACCESS_CAPABILITY || call_allows(call, endpoint->needs, namespace);
}

bool lookup_sees(const struct call *call, const char *namespace, const char *job_id) {
    return call_allows(call, CAP_READ_JOB, namespace) ||
           acl_may_seek(call->rights.acl, call->permission.action, namespace, job_id);
}

/* Judges an object that is known by ID alone; `namespace` is NULL if it does not exist. Returns 1
 * if the object is missing, or must seem so to a caller who may not even read it. */
static int judge_by_id(const struct call *call, const char *namespace, struct error *err) {
    if (namespace && lookup_allows(call, namespace))
        return 0;
    if ((namespace && acl_allows(call->rights.acl, CAP_READ_JOB, namespace)) ||
        !lookup_allows(call, call->namespace))
        return error_denied(err);
    return 1;
}

int lookup_alloc(struct call *call, const char *id, struct error *err) {
    if (!*id)
        return error_set(err, ERR_INVALID, "missing AllocID");
    const struct alloc *alloc = view_alloc(call->server->view, id);
    const char *namespace = alloc ? alloc->namespace : NULL;
    /* A stream is authorised later, so that its refusal can say what is missing. */
    int verdict = !call->endpoint->stream ? judge_by_id(call, namespace, err)
                  : alloc && lookup_sees(call, namespace, alloc->job_id)
                      ? 0
                      : judge_by_id(call, NULL, err);
    if (verdict < 0)
        return -1;
    if (verdict && text_equal(call->endpoint->method, "Alloc.GetAlloc"))
        return error_set(err, ERR_NOT_FOUND, "alloc not found");
    if (verdict)
        return error_set(err, ERR_NOT_FOUND, "Unknown allocation \"%s\"", id);
    call->alloc = alloc;
    call->job = view_job_of(call->server->view, alloc);
    return 0;
}

static int find_job(struct call *call, struct error *err) {
    call->job = view_job(call->server->view, call->namespace, call->options->job_id);
    return call->job ? 0 : error_set(err, ERR_NOT_FOUND, "job not found");
}

static int find_evaluation(struct call *call, struct error *err) {
    const struct evaluation *evaluation =
        view_evaluation(call->server->view, call->options->eval_id);
    int verdict = judge_by_id(call, evaluation ? evaluation->namespace : NULL, err);
    if (verdict)
        return verdict < 0 ? -1 : error_set(err, ERR_NOT_FOUND, "eval not found");
    call->evaluation = evaluation;
    return 0;
}

static int find_deployment(struct call *call, struct error *err) {
    const struct deployment *deployment =
        view_get(call->server->view, "deployment/%s", call->options->deployment_id);
    int verdict = judge_by_id(call, deployment ? deployment->namespace : NULL, err);
    if (verdict)
        return verdict < 0 ? -1 : error_set(err, ERR_NOT_FOUND, "deployment not found");
    call->deployment = deployment;
    return 0;
}

static int find_node(struct call *call, struct error *err) {
    const char *id = call->options->node_id;
    if (!*id)
        return error_set(err, ERR_INVALID, "missing NodeID");
    call->node = view_node(call->server->view, id);
    return call->node ? 0 : error_set(err, ERR_NOT_FOUND, "node not found");
}

int lookup_session(struct call *call, struct error *err) {
    const char *typed = call->options->session_id;
    if (!*typed)
        return error_set(err, ERR_INVALID, "missing SessionID");
    /* The keeper knows a session sooner than the store, but only streams can do without its record.
     */
    const struct session_info *match =
        call->frames ? keeper_find(call->server->keeper, typed) : NULL;
    if (!match || !session_allows(call, match, CAP_NONE)) {
        AUTO_FREE char *prefix = xasprintf("session/%s", typed);
        struct view_cursor cursor;
        match = NULL;
        /* A session that only the archive has can only be read. */
        const struct tree *archived =
            call->frames || call->endpoint->write ? NULL : archive_sessions(call->server->archive);
        view_first_quietly(call->server->view, &cursor, prefix, "");
        for (const struct session_info *each = view_fall_back(&cursor, archived, "", false); each;
             each = view_next(&cursor)) {
            if (!session_allows(call, each, CAP_NONE))
                continue;
            if (match)
                return error_set(err, ERR_INVALID, "\"%s\" begins more than one session: %s, %s",
                                 typed, match->id, each->id);
            view_note(call->server->view, match = each);
        }
    }
    if (!match) {
        error_set(err, ERR_NOT_FOUND, "there is no session \"%s\" that this token may see", typed);
        const char *shortfall = archive_shortfall(call->server->archive);
        if (shortfall)
            error_wrap(err, "this server may not know, since %s", shortfall);
        return error_add_policy_fault(err, call->rights.acl);
    }
    const struct session_info *managed =
        call->frames ? keeper_find(call->server->keeper, match->id) : NULL;
    call->session = managed ? managed : match;
    return session_allows(call, match, call->endpoint->needs)
               ? 0
               : error_lacks(err, call->rights.acl, call->endpoint->needs, match->namespace,
                             match->job_id);
}

static int check_certificate(struct call *call, struct error *err) {
    enum role role = call->caller.role;
    bool is_of_region = role == ROLE_NODE || role == ROLE_SERVER;
    switch (call->endpoint->access) {
    case ACCESS_NODE_CERT:
        return is_of_region ? 0 : error_denied(err);
    case ACCESS_NODE:
        call->node_id =
            is_of_region ? node_links_node_id(call->server->node_links, call->caller.peer) : NULL;
        return call->node_id ? 0 : error_denied(err);
    case ACCESS_SERVER:
        return role == ROLE_SERVER ? 0 : error_denied(err);
    case ACCESS_ANY_SERVER:
        return role == ROLE_SERVER || role == ROLE_FOREIGN_SERVER ? 0 : error_denied(err);
    default:
        return error_denied(err);
    }
}

static int judge_caller(struct call *call, struct error *err) {
    const struct endpoint *endpoint = call->endpoint;
    if (endpoint->acls_only && !call->server->config->acl_enabled)
        return error_set(err, ERR_INVALID, "ACL support disabled");
    if (endpoint->is_exact && view_staleness_ms(call->server->view))
        return error_set(err, ERR_UNAVAILABLE, "the store is unreachable");
    if (access_is_by_token(endpoint->access))
        return call->backend->ops->read_rights(call->backend, call->principal, &call->rights, err);
    return endpoint->access == ACCESS_ANYONE ? 0 : check_certificate(call, err);
}

int lookup_object(struct call *call, struct error *err) {
    enum object_kind kind = call->endpoint->finds;
    if (judge_caller(call, err) < 0)
        return -1;
    if (kind == FINDS_ALLOC)
        return lookup_alloc(call, call->options->alloc_id, err);
    if (kind == FINDS_SESSION)
        return lookup_session(call, err);
    if (kind == FINDS_EVALUATION)
        return find_evaluation(call, err);
    if (kind == FINDS_DEPLOYMENT)
        return find_deployment(call, err);
    if (!lookup_allows(call, call->namespace))
        return error_denied(err);
    if (kind == FINDS_JOB)
        return find_job(call, err);
    return kind == FINDS_NODE ? find_node(call, err) : 0;
}
