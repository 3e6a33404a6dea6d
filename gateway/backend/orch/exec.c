#include "base/clock.h"
#include "base/text.h"
#include "gateway/cluster/node_links.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/session/keeper.h"
#include "gateway/session/rights.h"
#include "stream/native.h"

#define RESEND_WINDOW_NS (30 * SECOND_NS)

/* NULL with an error if the caller must say which. */
static const char *choose_task(const struct call *call, const struct exec_spec *spec,
                               struct error *err) {
    const char *wanted = json_text_at(call->args, "Task");
    const struct group *group = call->job ? job_group(call->job, call->alloc->group) : NULL;
    CLEANUP(strings_clear) struct strings names = {0};
    if (!group || group_task(group, wanted))
        return wanted;
    VEC_EACH (const struct task, task, &group->tasks) {
        /* A group's tasks share their network. */
        if (!*wanted && (group->tasks.count == 1 || spec->kind == EXEC_FORWARD))
            return task->name;
        strings_add(&names, task->name);
    }
    AUTO_FREE char *list = strings_join(&names, ", ");
    if (*wanted)
        error_set(err, ERR_NOT_FOUND, "no task \"%s\" in the allocation, only: %s", wanted, list);
    else
        error_set(err, ERR_INVALID, "must provide task name, one of: %s", list);
    return NULL;
}

static bool may_exec(const struct call *call, const char *namespace) {
    struct error ignored;
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = record_decode(&exec_spec_type, call->args, &ignored);
    if (spec && *spec->user && !acl_allows(call->rights.acl, CAP_ALLOC_EXEC_AS, namespace))
        return false;
    if (spec && spec->kind == EXEC_FORWARD)
        return acl_allows(call->rights.acl, CAP_ALLOC_PORT_FORWARD, namespace);
    if (acl_allows(call->rights.acl, CAP_ALLOC_EXEC, namespace))
        return true;
    return spec && exec_spec_is_plain(spec) &&
           acl_allows_command(call->rights.acl, namespace, &spec->command);
}

static struct frame_stream *begin_on_node(struct call *call, const json_t *request,
                                          struct error *err) {
    const char *node_id = json_text_at(json_object_get(request, "Session"), "NodeID");
    struct rpc_peer *node = node_links_peer(call->server->node_links, node_id);
    if (node)
        return frame_stream_call(node, EXEC_METHOD, request);
    error_set(err, ERR_UNAVAILABLE, "No path to node");
    return NULL;
}

/* A start that is sent again picks the same allocation of a job only while those stay the same. */
static bool may_run_twice(const struct call *call) {
    struct view *view = call->server->view;
    const char *id = json_text_at(call->args, "SessionID");
    if (!json_int_at(call->args, "Attempt") || !*json_text_at(call->args, "JobID") ||
        keeper_find(call->server->keeper, id) || view_session(view, id))
        return false;
    AUTO_FREE char *prefix = allocs_of_job(call->alloc->namespace, call->alloc->job_id);
    size_t count = 0;
    bool has_changed = false;
    VIEW_EACH (struct alloc, alloc, view, prefix) {
        count++;
        has_changed |= clock_now_ns() - alloc->modify_time_ns < RESEND_WINDOW_NS;
    }
    return count > 1 && has_changed;
}

static struct session_info *describe_target(const struct call *call, const struct exec_spec *spec,
                                            struct error *err) {
    const struct alloc *alloc = call->alloc;
    /* The keeper answers a start that is sent again, whatever has become of the allocation. */
    if (alloc_is_finished(alloc) && !json_int_at(call->args, "Attempt")) {
        error_set(err, ERR_INVALID, "exec not possible, client status of allocation %s is %s",
                  alloc->id, client_status_name(alloc->status));
        return NULL;
    }
    const struct node *node = view_node(call->server->view, alloc->node_id);
    if (spec->ports.count && node && node->protocol < MULTIPLEX_NODE_PROTOCOL) {
        error_set(err, ERR_UNSUPPORTED,
                  "node %s cannot carry several connections in one session: upgrade its orch, or "
                  "forward ports with the CLI of its release",
                  node->name);
        return NULL;
    }
    if (!spec->ports.count && may_run_twice(call)) {
        error_set(err, ERR_CONFLICT, "the connection was lost, and the command may have started");
        return NULL;
    }
    const char *task = choose_task(call, spec, err);
    if (!task)
        return NULL;
    struct session_info *info = record_new(&session_info_type);
    text_replace(&info->namespace, alloc->namespace);
    text_replace(&info->job_id, alloc->job_id);
    text_replace(&info->alloc_id, alloc->id);
    text_replace(&info->task, task);
    text_replace(&info->node_id, alloc->node_id);
    text_replace(&info->node_name, alloc->node_name);
    /* A grant, until the node says whether its driver needs it. */
    info->reaches_host = acl_allows(call->rights.acl, CAP_ALLOC_NODE_EXEC, alloc->namespace);
    return info;
}

static void start_exec(struct call *call) {
    struct error err;
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = record_decode(&exec_spec_type, call->args, &err);
    struct session_info *info =
        spec && exec_spec_validate(spec, &err) == 0 ? describe_target(call, spec, &err) : NULL;
    if (info)
        keeper_start(call, info, spec, begin_on_node);
    else
        call_answer(call, (struct answer){.err = &err});
}

const struct endpoint exec_endpoints[] = {
    {
        .method = EXEC_METHOD,
        .routes = {"GET /v1/exec", "GET /v1/client/allocation/{AllocID}/exec"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_ALLOC_EXEC,
        .allows = may_exec,
        .finds = TARGET_ANY_ALLOC,
        .is_stream = true,
        .is_audited = true,
        .node_protocol = 1,
        .run = start_exec,
    },
    {
        .method = ATTACH_METHOD,
        .routes = {"GET /v1/exec/attach"},
        .access = ACCESS_ANY_CALLER,
        .finds = TARGET_SESSION,
        .is_served_locally = true,
        .is_stream = true,
        .is_audited = true,
        .run = keeper_attach,
    },
    {
        .method = JOURNAL_METHOD,
        .access = ACCESS_NODE,
        .is_stream = true,
        .run = keeper_take_journal,
    },
    {0},
};
