#include "gateway/backend/orch/node_sessions.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/cluster/node_call.h"
#include "gateway/cluster/node_links.h"
#include "gateway/session/keeper.h"
#include "home/session.h"
#include "model/exec/task_fate.h"
#include "stream/native.h"

#define RESEND_WINDOW_NS (30 * SECOND_NS)
#define GONE_FROM_NODE "the node no longer has the session"
#define NOT_REPORTED "the node has not reported the session yet"

static bool expects_journal(struct backend *backend, const char *node_id, const char *id) {
    return json_object_get(tree_get(&orch_backend_of(backend)->expected_journals, node_id), id);
}

bool node_sessions_locate(struct call *call) {
    const struct target *target = call->target;
    struct server *server = call->server;
    /* The caller tries on, since the node may return, and reports this if it does not. */
    if (*target->session_id && call->session && call->session->state == SESSION_LOST &&
        !view_node_link(server->view, target->node_id) &&
        !node_links_peer(server->node_links, target->node_id)) {
        call_refuse(call, ERR_UNAVAILABLE, "the task's node is down");
        return false;
    }
    if (!node_call_locate(call, target->node_id))
        return false;
    if (!*target->session_id || keeper_find(call->server->keeper, target->session_id))
        return true;
    if (expects_journal(call->backend, target->node_id, target->session_id))
        call_refuse(call, ERR_UNAVAILABLE, NOT_REPORTED);
    else
        call_refuse(call, ERR_GONE, "the session has ended: the node no longer has it");
    return false;
}

/* A start that is sent again picks the same allocation of a job only while the job's allocations
 * stay the same. */
static bool may_have_gone_elsewhere(const struct call *call, const struct session_start *start) {
    if (!start->owner->attempt || !*call->options->job_id || start->spec->ports.count)
        return false;
    AUTO_FREE char *prefix = allocs_of_job(start->info->namespace, start->info->job_id);
    size_t count = 0;
    bool has_changed = false;
    VIEW_EACH (struct alloc, alloc, call->server->view, prefix) {
        count++;
        has_changed |= clock_now_ns() - alloc->modify_time_ns < RESEND_WINDOW_NS;
    }
    return count > 1 && has_changed;
}

int node_sessions_prepare(struct call *call, const struct session_start *start, struct error *err) {
    struct session_info *info = start->info;
    const struct node *node = view_node(call->server->view, info->node_id);
    if (info->kind == EXEC_LISTEN &&
        node_check_protocol(node, LISTEN_NODE_PROTOCOL, "forwarding a port from a task", err) < 0)
        return -1;
    if (start->spec->ports.count &&
        node_check_protocol(node, MULTIPLEX_NODE_PROTOCOL, "several connections in one session",
                            err) < 0)
        return error_wrap(err, "upgrade the node, or forward ports with the CLI of its release");
    if (info->kind == EXEC_SFTP && node_check_protocol(node, SFTP_NODE_PROTOCOL, "SFTP", err) < 0)
        return -1;
    /* The node has the session already, so the command of this repeat has run. */
    if (expects_journal(call->backend, info->node_id, info->id))
        return error_set(err, ERR_UNKNOWN_OUTCOME, NOT_REPORTED);
    if (may_have_gone_elsewhere(call, start))
        return error_set(err, ERR_CONFLICT,
                         "the connection was lost, and the command may have started");
    /* Only the node knows if the driver isolates. It refuses a start that needs this right and
     * lacks it. */
    info->reaches_host =
        acl_allows_in_job(call->rights.acl, CAP_ALLOC_NODE_EXEC, info->namespace, info->job_id);
    return 0;
}

/* Takes `request`, which is built anew so that neither a token nor a forged right reaches a node.
 */
static struct frame_stream *call_node(const struct server *server, const char *node_id,
                                      const char *method, json_t *request, struct error *err) {
    json_auto_t *args = request;
    struct rpc_peer *node = node_links_peer(server->node_links, node_id);
    if (node)
        return frame_stream_call(node, method, args);
    error_set(err, ERR_UNAVAILABLE, "No path to node");
    return NULL;
}

struct frame_stream *node_sessions_start(struct call *call, const struct session_start *start,
                                         struct error *err) {
    json_t *request = session_start_request(start->info, start->spec,
                                            &call->server->config->session_terms, start->owner);
    return call_node(call->server, start->info->node_id, EXEC_METHOD, request, err);
}

struct frame_stream *node_sessions_attach(struct call *call, const struct session_info *info,
                                          const struct participant *who, struct error *err) {
    return call_node(call->server, info->node_id, ATTACH_METHOD, session_attach_request(info, who),
                     err);
}

/* A link that the node has left behind looks alive for some seconds, in which its new keeper starts
 * sessions. So the store must name this server too. */
const char *node_sessions_find_loss(struct backend *backend, const struct session_info *stored) {
    const struct server *server = backend->server;
    const struct node_link *link = view_node_link(server->view, stored->node_id);
    bool is_linked_here = link && text_equal(link->server_id, server->id) &&
                          node_links_peer(server->node_links, stored->node_id);
    return is_linked_here && !expects_journal(backend, stored->node_id, stored->id) ? GONE_FROM_NODE
                                                                                    : NULL;
}

void node_sessions_find_fate(struct backend *backend, const struct session_info *info,
                             const struct principal *owner, struct operation *operation,
                             fate_fn *done, void *ctx) {
    const struct alloc *alloc = view_alloc(backend->server->view, info->alloc_id);
    json_auto_t *shown = alloc ? record_encode(&alloc_type, alloc) : NULL;
    done(ctx, task_fate(shown, info));
}

static void on_link_changed(void *ctx, const void *before, const void *after) {
    const struct server *server = ctx;
    const struct node_link *link = after;
    if (!link || !text_equal(link->server_id, server->id))
        return;
    AUTO_FREE char *prefix = xasprintf("session-by-node/%s/", link->node_id);
    VIEW_EACH (struct session_info, stored, server->view, prefix)
        keeper_review(server->keeper, stored->id);
}

void node_sessions_linked(struct backend *backend, const char *node_id, const struct strings *ids) {
    const struct server *server = backend->server;
    json_t *set = json_object();
    VEC_EACH (char, id, ids)
        json_object_set_new(set, id, json_true());
    json_decref(tree_put(&orch_backend_of(backend)->expected_journals, node_id, set));
    AUTO_FREE char *prefix = xasprintf("session-by-node/%s/", node_id);
    VIEW_EACH (struct session_info, stored, server->view, prefix) {
        if (!json_object_get(set, stored->id))
            keeper_release(server->keeper, stored->id, &(struct error){ERR_GONE, GONE_FROM_NODE});
        keeper_review(server->keeper, stored->id);
    }
}

/* What the store has outweighs what the node reports, which may only complete a command that was
 * cut. A session that its first server never stored is taken on the node's word, as unverified. */
static struct session_info *verify_report(const struct call *call,
                                          const struct session_info *reported, struct error *err) {
    struct view *view = call->server->view;
    const struct session_info *stored = view_session(view, reported->id);
    const struct alloc *alloc = view_alloc(view, reported->alloc_id);
    const struct node *node = view_node(view, call->node_id);
    struct session_info info = stored ? *stored : *reported;
    CLEANUP(session_info_freep) struct session_info *as_stored = session_info_for_store(reported);
    json_auto_t *reported_command = json_from_strings(&as_stored->command);
    json_auto_t *known_command = json_from_strings(&info.command);
    if (json_equal(reported_command, known_command))
        info.command = reported->command;
    if (!stored && alloc && node) {
        info.is_unverified = true;
        info.is_in_nomad = false;
        info.region = (char *)call->server->config->region;
        info.namespace = alloc->namespace;
        info.job_id = alloc->job_id;
        info.alloc_name = alloc->name;
        info.node_id = alloc->node_id;
        info.node_name = node->name;
    }
    if (stored || (alloc && node))
        return record_copy(&session_info_type, &info);
    /* A denial would end the session, and the store may only have lost its state for now. */
    if (!alloc)
        error_set(err, ERR_UNAVAILABLE, "the servers do not know the session's allocation");
    else
        error_denied(err);
    return NULL;
}

struct journal_request {
    struct session_info *session;
};

static const struct field journal_fields[] = {
    FIELD(journal_request, session, "Session", FIELD_RECORD, .type = &session_info_type),
};
static const struct record_type journal_request_type = RECORD_TYPE(journal_request, journal_fields);

static int take_journal(struct call *call, struct error *err) {
    struct keeper *keeper = call->server->keeper;
    const struct session_info *reported = ((const struct journal_request *)call->request)->session;
    if (!reported)
        return error_set(err, ERR_INVALID, "missing Session");
    if (!id_is_valid(reported->id))
        return error_denied(err);
    const struct session_info *info = keeper_find(keeper, reported->id);
    CLEANUP(session_info_freep) struct session_info *verified = NULL;
    json_object_del(tree_get(&orch_backend_of(call->backend)->expected_journals, call->node_id),
                    reported->id);
    if (!info && !(info = verified = verify_report(call, reported, err)))
        return -1;
    if (info->is_in_nomad || !text_equal(info->node_id, call->node_id))
        return error_denied(err);
    if (verified)
        keeper_adopt(keeper, call->backend, TAKE(verified));
    return keeper_take_journal(keeper, reported->id, reported->reaches_host, call->frames)
               ? 0
               : error_denied(err);
}

static void run_journal(struct call *call) {
    struct error err;
    call_answer(call, (struct answer){.err = take_journal(call, &err) < 0 ? &err : NULL});
}

const struct endpoint journal_endpoints[] = {
    {
        .method = JOURNAL_METHOD,
        .request = &journal_request_type,
        .access = ACCESS_NODE,
        .is_stream = true,
        .run = run_journal,
    },
    {0},
};

void node_sessions_init(struct orch_backend *orch) {
    struct server *server = orch->backend.server;
    orch->links = view_watch(server->view, &node_link_table, on_link_changed, server);
}

static void release_set(void *set) {
    json_decref(set);
}

void node_sessions_deinit(struct orch_backend *orch) {
    view_watch_cancel(orch->links);
    tree_clear(&orch->expected_journals, release_set);
}
