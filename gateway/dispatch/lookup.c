#include "gateway/dispatch/lookup.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/cluster/node_links.h"
#include "gateway/session/keeper.h"
#include "gateway/session/rights.h"

static bool may(const struct call *call, const char *namespace) {
    if (call->endpoint->allows)
        return call->endpoint->allows(call, namespace);
    return call->endpoint->access != ACCESS_CAPABILITY ||
           acl_allows(call->rights.acl, call->endpoint->needs, namespace);
}

/* For an object that is known by ID alone, in `namespace`, or NULL if it does not exist. One that
 * the caller may not even read is treated as missing. Returns 1 if it is missing. */
static int judge_by_id(const struct call *call, const char *namespace, struct error *err) {
    if (namespace && may(call, namespace))
        return 0;
    if ((namespace && acl_allows(call->rights.acl, CAP_READ_JOB, namespace)) ||
        !may(call, call->namespace))
        return error_denied(err);
    return 1;
}

static int unknown_alloc(const struct call *call, struct error *err) {
    if (text_equal(call->endpoint->method, "Alloc.GetAlloc"))
        return error_set(err, ERR_NOT_FOUND, "alloc not found");
    return error_set(err, ERR_NOT_FOUND, "Unknown allocation \"%s\"",
                     json_text_at(call->args, "AllocID"));
}

static int found_alloc(struct call *call, const struct alloc *alloc) {
    call->alloc = alloc;
    call->job = view_job_of(call->server->view, alloc);
    return 0;
}

static int find_alloc(struct call *call, struct error *err) {
    const char *id = json_text_at(call->args, "AllocID");
    if (!*id)
        return error_set(err, ERR_INVALID, "missing AllocID");
    const struct alloc *alloc = view_alloc(call->server->view, id);
    int verdict = judge_by_id(call, alloc ? alloc->namespace : NULL, err);
    if (verdict)
        return verdict < 0 ? -1 : unknown_alloc(call, err);
    return found_alloc(call, alloc);
}

static int find_alloc_by_prefix(struct call *call, const char *typed, struct error *err) {
    AUTO_FREE char *prefix = xasprintf("alloc/%s", typed);
    const struct alloc *match = NULL;
    VIEW_EACH (struct alloc, alloc, call->server->view, prefix) {
        if (!text_equal(call->namespace, "*") ? !text_equal(call->namespace, alloc->namespace)
                                              : !may(call, alloc->namespace))
            continue;
        if (match)
            return error_set(err, ERR_INVALID, "\"%s\" begins more than one allocation: %s, %s",
                             typed, match->id, alloc->id);
        match = alloc;
    }
    return match ? found_alloc(call, match) : unknown_alloc(call, err);
}

static int find_job(struct call *call, struct error *err) {
    call->job = view_job(call->server->view, call->namespace, json_text_at(call->args, "JobID"));
    return call->job ? 0 : error_set(err, ERR_NOT_FOUND, "job not found");
}

static bool has_task(struct view *view, const struct alloc *alloc, const char *task) {
    const struct job *job = view_job_of(view, alloc);
    const struct group *group = job ? job_group(job, alloc->group) : NULL;
    return group && group_task(group, task);
}

/* Shells spread over the allocations, and a start that is sent again finds the same one. */
static int find_alloc_of_job(struct call *call, struct error *err) {
    const char *job = json_text_at(call->args, "JobID"), *task = json_text_at(call->args, "Task");
    if (find_job(call, err) < 0)
        return error_set(err, ERR_NOT_FOUND, "there is no job \"%s\" in namespace \"%s\"", job,
                         call->namespace);
    AUTO_FREE char *prefix = allocs_of_job(call->namespace, job);
    CLEANUP(vec_clear) struct vec running = {0};
    VIEW_EACH (struct alloc, alloc, call->server->view, prefix)
        if (alloc->status == CLIENT_RUNNING && alloc->desired == DESIRED_RUN &&
            (!*task || has_task(call->server->view, alloc, task)))
            vec_push(&running, (void *)alloc);
    if (!running.count && *task)
        return error_set(err, ERR_NOT_FOUND, "job \"%s\" has no running task \"%s\"", job, task);
    if (!running.count)
        return error_set(err, ERR_NOT_FOUND, "job \"%s\" has no running allocation", job);
    size_t pick;
    const char *session_id = json_text_at(call->args, "SessionID");
    if (*session_id)
        pick = strtoul(session_id, NULL, 16);
    else
        random_fill(&pick, sizeof(pick));
    return found_alloc(call, running.items[pick % running.count]);
}

static int find_any_alloc(struct call *call, struct error *err) {
    const char *id = json_text_at(call->args, "AllocID");
    if (*id ? id_is_valid(id) : !*json_text_at(call->args, "JobID"))
        return find_alloc(call, err);
    if (!may(call, call->namespace))
        return error_denied(err);
    return *id ? find_alloc_by_prefix(call, id, err) : find_alloc_of_job(call, err);
}

static int find_evaluation(struct call *call, struct error *err) {
    const struct evaluation *evaluation =
        view_evaluation(call->server->view, json_text_at(call->args, "EvalID"));
    int verdict = judge_by_id(call, evaluation ? evaluation->namespace : NULL, err);
    if (verdict)
        return verdict < 0 ? -1 : error_set(err, ERR_NOT_FOUND, "eval not found");
    call->evaluation = evaluation;
    return 0;
}

static int find_node(struct call *call, struct error *err) {
    const char *id = json_text_at(call->args, "NodeID");
    if (!*id)
        return error_set(err, ERR_INVALID, "missing NodeID");
    call->node = view_node(call->server->view, id);
    return call->node ? 0 : error_set(err, ERR_NOT_FOUND, "node not found");
}

static int find_session(struct call *call, struct error *err) {
    const char *typed = json_text_at(call->args, "SessionID");
    if (!*typed)
        return error_set(err, ERR_INVALID, "missing SessionID");
    /* Its keeper knows it sooner than the store, but only the store can be waited on or written. */
    const struct session_info *match =
        call->frames ? keeper_find(call->server->keeper, typed) : NULL;
    if (!match || !session_allows(call, match, CAP_NONE)) {
        AUTO_FREE char *prefix = xasprintf("session/%s", typed);
        struct view_cursor cursor;
        match = NULL;
        for (const struct session_info *each =
                 view_first_quietly(call->server->view, &cursor, prefix, "");
             each; each = view_next(&cursor)) {
            if (!session_allows(call, each, CAP_NONE))
                continue;
            if (match)
                return error_set(err, ERR_INVALID, "\"%s\" begins more than one session: %s, %s",
                                 typed, match->id, each->id);
            view_note(call->server->view, match = each);
        }
    }
    if (!match)
        return error_set(err, ERR_NOT_FOUND, "there is no session \"%s\" that this token may see",
                         typed);
    const struct session_info *kept =
        call->frames ? keeper_find(call->server->keeper, match->id) : NULL;
    call->session = kept ? kept : match;
    return session_allows(call, match, call->endpoint->needs) ? 0 : error_denied(err);
}

int access_find(struct call *call, struct error *err) {
    enum target target = call->endpoint->finds;
    if (target == TARGET_ALLOC)
        return find_alloc(call, err);
    if (target == TARGET_ANY_ALLOC)
        return find_any_alloc(call, err);
    if (target == TARGET_SESSION)
        return find_session(call, err);
    if (target == TARGET_EVALUATION)
        return find_evaluation(call, err);
    if (!may(call, call->namespace))
        return error_denied(err);
    if (target == TARGET_JOB)
        return find_job(call, err);
    return target == TARGET_NODE ? find_node(call, err) : 0;
}

/* A token may have been deleted since the store was last heard from. */
static int check_view_is_fresh(const struct server *server, struct error *err) {
    uint64_t staleness_ms = view_staleness_ms(server->view);
    if (staleness_ms <= (uint64_t)(server->config->max_staleness_ns / MILLISECOND_NS))
        return 0;
    return error_set(err, ERR_UNAVAILABLE,
                     "the store has been unreachable for %ju s, which is past max_staleness",
                     (uintmax_t)(staleness_ms / 1000));
}

static int authenticate(struct call *call, struct error *err) {
    const struct server_config *config = call->server->config;
    bool is_of_region = call->role == ROLE_NODE || call->role == ROLE_SERVER;
    switch (call->endpoint->access) {
    case ACCESS_ANYONE:
        return 0;
    case ACCESS_ANY_CALLER:
    case ACCESS_CAPABILITY:
        if (check_view_is_fresh(call->server, err) < 0)
            return -1;
        if (!config->acl_enabled &&
            origin_check_without_acls(&call->origin, config, false, false, err) < 0)
            return -1;
        return acl_cache_resolve(call->server->acls, json_text_at(call->args, "AuthToken"),
                                 &call->rights, err);
    case ACCESS_NODE_CERT:
        return is_of_region ? 0 : error_denied(err);
    case ACCESS_NODE:
        call->node_id =
            is_of_region ? node_links_node_id(call->server->node_links, call->peer) : NULL;
        return call->node_id ? 0 : error_denied(err);
    case ACCESS_SERVER:
        return call->role == ROLE_SERVER ? 0 : error_denied(err);
    case ACCESS_ANY_SERVER:
        return call->role == ROLE_SERVER || call->role == ROLE_FOREIGN_SERVER ? 0
                                                                              : error_denied(err);
    case ACCESS_NOBODY:
        break;
    }
    return error_denied(err);
}

int access_authenticate(struct call *call, struct error *err) {
    if (call->endpoint->acls_only && !call->server->config->acl_enabled)
        return error_set(err, ERR_INVALID, "ACL support disabled");
    if (call->endpoint->is_exact && view_staleness_ms(call->server->view))
        return error_set(err, ERR_UNAVAILABLE, "the store is unreachable");
    return authenticate(call, err);
}

bool access_has_no_rights(const struct call *call) {
    return access_is_by_token(call->endpoint->access) && !call->rights.token &&
           call->server->config->acl_enabled && !view_policy(call->server->view, ANONYMOUS_POLICY);
}

int access_check(struct call *call, struct error *err) {
    return access_authenticate(call, err) < 0 ? -1 : access_find(call, err);
}
