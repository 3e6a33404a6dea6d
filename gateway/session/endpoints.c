#include "gateway/session/endpoints.h"

#include "base/id.h"
#include "base/text.h"
#include "gateway/access/refusal.h"
#include "gateway/audit/archive/archive.h"
#include "gateway/audit/log.h"
#include "gateway/requests/rights.h"
#include "gateway/session/filter.h"
#include "gateway/session/keeper.h"
#include "gateway/session/keeper_search.h"
#include "gateway/session/rights.h"

#define ANY_LIVE_STATE "live"

struct list_request {
    char *state; /* empty for any */
    struct session_filter filter;
};

static const struct field list_fields[] = {FIELD(list_request, state, "State", FIELD_STRING),
                                           SESSION_FILTER_FIELDS(list_request)};
static const struct record_type list_request_type = RECORD_TYPE(list_request, list_fields);

static const char *wanted_state(const struct call *call) {
    return ((const struct list_request *)call->request)->state;
}

static const struct session_filter *filter_of(const struct call *call) {
    return &((const struct list_request *)call->request)->filter;
}

static bool may_attach(const struct call *call, const struct session_info *info,
                       enum action action) {
    struct error ignored;
    return session_is_own(call, info) ||
           permission_check(call->server, call->principal, call->rights.acl,
                            &(struct permission){action, .session = info}, &ignored) == 0;
}

static json_t *render_rights(const struct call *call, const struct session_info *info) {
    return json_pack("{sb sb sb sb sb}", "Watch", may_attach(call, info, ACTION_WATCH_SESSION),
                     "Join", may_attach(call, info, ACTION_JOIN_SESSION), "Kill",
                     session_allows(call, info, CAP_SESSION_KILL), "Read",
                     session_allows(call, info, CAP_SESSION_READ), "Own",
                     session_is_own(call, info));
}

/* A lost session may come back with its node, but not from Nomad. */
static bool is_kill_pending(struct view *view, const struct session_info *info) {
    if (!*info->kill_cause || info->state != SESSION_LOST)
        return *info->kill_cause && session_is_live(info);
    return !info->is_in_nomad && view_node(view, info->node_id) &&
           !view_node_link(view, info->node_id);
}

static json_t *render_session(const struct call *call, const struct session_info *info) {
    json_t *json = record_encode(&session_info_type, info);
    json_object_del(json, "RetainedSince");
    json_object_del(json, "HomeSecret");
    json_object_del(json, "Counted");
    json_object_set_new(json, "KillPending",
                        json_boolean(is_kill_pending(call->server->view, info)));
    json_set_text(json, "Ending", session_ending_name(session_ending_of(info)));
    json_object_set_new(json, "May", render_rights(call, info));
    if (info->exit_code == NO_EXIT_CODE)
        json_object_set_new(json, "ExitCode", json_null());
    return json;
}

static bool state_matches(enum session_state state, const char *wanted) {
    return !*wanted || text_equal(wanted, session_state_name(state)) ||
           (text_equal(wanted, ANY_LIVE_STATE) && state < SESSION_ENDED);
}

static int check_list(const struct call *call, struct error *err) {
    for (enum session_state state = SESSION_RUNNING; state <= SESSION_LOST; state++)
        if (state_matches(state, wanted_state(call)))
            return session_filter_check(filter_of(call), err);
    return error_set(err, ERR_INVALID,
                     "state must be live, running, reconnecting, detached, ended or lost");
}

static char *sessions_with_prefix(const struct call *call) {
    return *call->options->prefix ? call_prefix(call, &session_table) : xstrdup(SESSIONS_BY_START);
}

static json_t *render_listed(const struct call *call, const void *record) {
    const struct session_info *info = record;
    if (!session_is_in_namespace(call, info) || !session_allows(call, info, CAP_NONE))
        return NULL;
    /* A session that has left the wanted state has changed the list too. */
    view_note(call->server->view, info);
    return state_matches(info->state, wanted_state(call)) &&
                   session_filter_passes(filter_of(call), info)
               ? render_session(call, info)
               : NULL;
}

static json_t *get_session(struct call *call, struct error *err) {
    return render_session(call, call->session);
}

/* Returns the cause, to free. */
static char *announce_kill(const struct call *call, const struct session_info *info) {
    struct actor actor = actor_of(call, ((const struct session_request *)call->request)->reason);
    AUTO_FREE char *name = actor_name(&actor);
    struct session_info killed = *info;
    killed.kill_cause = xasprintf("killed by %s", name);
    /* Audited before the commit, because a caller who hangs up cancels whatever would follow it. */
    if (!call->write_attempt)
        audit_write(call->server->audit,
                    &(struct audit_event){"kill", &killed, &actor, .cause = killed.kill_cause},
                    NULL, NULL);
    return killed.kill_cause;
}

static bool needs_kill(const struct session_info *info) {
    return info->state != SESSION_ENDED && !*info->kill_cause;
}

/* A lost session is marked too, since its node may return with it. */
static json_t *store_kill(struct call *call, struct txn *txn, struct error *err) {
    if (!needs_kill(call->session))
        return render_session(call, call->session);
    AUTO_FREE char *cause = announce_kill(call, call->session);
    struct session_info killed = *call->session;
    killed.kill_cause = cause;
    txn_put(txn, &session_table, &killed);
    return render_session(call, &killed);
}

static void note_revision(struct call *call, json_t *result, int64_t revision) {
    json_object_set_new(result, "ModifyIndex", json_integer(revision));
}

#define KILL_ROW                                                                                   \
    .method = "Session.Kill", .routes = {"DELETE /v1/session/{SessionID}"},                        \
    .reply_key = "Session", .is_served_locally = true, .request = &session_request_type,           \
    .on_refused = audit_refusal

/* The usual way: the keeper, wherever it is or will be, finds the kill in the session's record. */
static void kill_through_store(struct call *call) {
    static const struct endpoint row = {
        KILL_ROW,
        .access = ACCESS_CAPABILITY,
        .needs = CAP_SESSION_KILL,
        .finds = FINDS_SESSION,
        .may_revoke = true,
        .write = store_kill,
        .written = note_revision,
    };
    call->endpoint = &row;
    call_start_over(call);
}

/* A kill that only this server knows of is lost with the link to the session's home, so it counts
 * only once the session has ended. */
#define KILL_CHECK_MS 50
#define KILL_PATIENCE_MS 8000

struct unstored_kill {
    struct call *call;
    json_t *result;
    struct timer check;
    uint64_t began_ms;
};

static void unstored_kill_free(void *ctx) {
    struct unstored_kill *kill = ctx;
    timer_stop(&kill->check);
    json_decref(kill->result);
    free(kill);
}

static void check_unstored_kill(void *ctx) {
    struct unstored_kill *kill = ctx;
    struct call *call = kill->call;
    const struct session_info *info =
        keeper_find(call->server->keeper, json_text_at(kill->result, "ID"));
    bool has_ended = info && info->state == SESSION_ENDED;
    if (info && !has_ended && loop_now_ms() - kill->began_ms < KILL_PATIENCE_MS) {
        timer_start(&kill->check, KILL_CHECK_MS, check_unstored_kill, kill);
        return;
    }
    json_auto_t *result = json_incref(kill->result);
    unstored_kill_free(kill);
    if (has_ended)
        call_answer(call, (struct answer){.result = result});
    else
        call_refuse(call, ERR_UNKNOWN_OUTCOME,
                    "the session has not confirmed its end, and etcd is too full to remember the "
                    "kill: repeat it");
}

static void kill_here(struct call *call, const struct session_info *info) {
    if (!session_allows(call, info, CAP_SESSION_KILL)) {
        struct error err;
        error_lacks(&err, call->rights.acl, CAP_SESSION_KILL, info->namespace, info->job_id);
        call_fail(call, &err);
        return;
    }
    if (needs_kill(info)) {
        AUTO_FREE char *cause = announce_kill(call, info);
        keeper_kill(call->server->keeper, info->id, cause);
    }
    struct unstored_kill *kill = NEW(struct unstored_kill);
    *kill = (struct unstored_kill){call, render_session(call, info), .began_ms = loop_now_ms()};
    json_object_set_new(kill->result, "StoreFull", json_true());
    call->pending = (struct operation){unstored_kill_free, kill};
    timer_start(&kill->check, 0, check_unstored_kill, kill);
}

/* NULL unless one session is meant. One that began while the store was full has no record, and goes
 * only by its whole ID. */
static const char *whole_id(const struct call *call) {
    const char *typed = call->options->session_id, *id = NULL;
    if (id_is_valid(typed))
        return typed;
    AUTO_FREE char *prefix = xasprintf("%s/%s", session_table.name, typed);
    VIEW_EACH (struct session_info, each, call->server->view, prefix) {
        if (!session_allows(call, each, CAP_NONE))
            continue;
        if (id)
            return NULL;
        id = each->id;
    }
    return *typed ? id : NULL;
}

/* A full store cannot carry a kill, so that goes straight to the keeper. Whatever no keeper can
 * serve gets its refusal in the usual way. */
static void kill_session(struct call *call) {
    const struct keeper *keeper = call->server->keeper;
    const char *id = view_is_full(call->server->view) ? whole_id(call) : NULL;
    if (id && !keeper_is_in_charge(keeper, id))
        keeper_search(call, id, kill_through_store);
    else if (id && session_allows(call, keeper_find(keeper, id), CAP_NONE))
        kill_here(call, keeper_find(keeper, id));
    else
        kill_through_store(call);
}

static json_t *is_kept(struct call *call, struct error *err) {
    return json_pack("{sb}", "Kept",
                     keeper_is_in_charge(call->server->keeper, call->options->session_id));
}

struct self_request {
    char *job_id; /* empty for any */
};

static const struct field self_fields[] = {
    FIELD(self_request, job_id, "FilterJobID", FIELD_STRING)};
static const struct record_type self_request_type = RECORD_TYPE(self_request, self_fields);

/* Who the caller is to orch, and which sessions they could start. */
static json_t *describe_caller(struct call *call, struct error *err) {
    const struct principal *principal = call->principal;
    const struct acl *acl = call->rights.acl;
    const char *namespace = call->namespace;
    const char *asked = ((const struct self_request *)call->request)->job_id;
    const char *job_id = *asked ? asked : ANY_JOB;
    bool may_request = acl_allows_in_job(acl, CAP_ACCESS_REQUEST, namespace, job_id);
    bool may_exec = acl_allows_in_job(acl, CAP_ALLOC_EXEC, namespace, job_id) ||
                    (may_request && job_id && access_request_find(call, namespace, job_id));
    bool may_approve = acl_allows_in_job(acl, CAP_ACCESS_APPROVE, namespace, job_id);
    return json_pack("{ss ss ss ss sb s{sb sb sb sb} so}", "Person", principal->person,
                     "PersonName", principal->person_name, "WhyNoPerson", principal->why_no_person,
                     "PolicyFault", acl_fault(acl), "Management", principal->is_management, "May",
                     "Exec", may_exec, "Forward",
                     acl_allows_in_job(acl, CAP_ALLOC_PORT_FORWARD, namespace, job_id), "Request",
                     may_request && *principal->person, "Approve",
                     may_approve && (*principal->person || principal->is_management), "Commands",
                     acl_commands(acl, namespace, job_id));
}

static const struct tree *archived_sessions(const struct call *call) {
    return text_equal(wanted_state(call), ANY_LIVE_STATE) ? NULL
                                                          : archive_sessions(call->server->archive);
}

static const struct listing sessions = {sessions_with_prefix, NULL, render_listed};

/* Any capability over sessions shows them: a watcher or a killer has to find the ID. */
const struct endpoint session_endpoints[] = {
    {
        .method = "Access.Self",
        .routes = {"GET /v1/access/self"},
        .access = ACCESS_ANY_CALLER,
        .is_served_locally = true,
        .request = &self_request_type,
        .read = describe_caller,
    },
    {
        .method = "Session.List",
        .routes = {"GET /v1/sessions"},
        .reply_key = "Sessions",
        .access = ACCESS_ANY_CALLER,
        .is_served_locally = true,
        .request = &list_request_type,
        .list = &sessions,
        .list_fallback = archived_sessions,
        .check = check_list,
    },
    {
        .method = "Session.GetSession",
        .routes = {"GET /v1/session/{SessionID}"},
        .reply_key = "Session",
        .access = ACCESS_ANY_CALLER,
        .finds = FINDS_SESSION,
        .is_served_locally = true,
        .read = get_session,
    },
    {
        KILL_ROW,
        .access = ACCESS_ANY_CALLER,
        .run = kill_session,
    },
    {
        .method = IS_KEPT_METHOD,
        .access = ACCESS_SERVER,
        .is_served_locally = true,
        .read = is_kept,
    },
    {0},
};
