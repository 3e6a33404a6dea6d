#include "base/id.h"
#include "gateway/dispatch/dispatch.h"

/* NULL with an error if the caller must say which. */
static const char *choose_task(const struct call *call, struct error *err) {
    const char *wanted = json_text_at(call->args, "Task");
    const struct group *group = call->job ? job_group(call->job, call->alloc->group) : NULL;
    CLEANUP(strings_clear) struct strings names = {0};
    if (!group || group_task(group, wanted))
        return wanted;
    VEC_EACH (const struct task, task, &group->tasks) {
        if (!*wanted && group->tasks.count == 1)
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

/* Built anew, so that neither the token nor a forged grant reaches the node. */
static json_t *node_request(const struct call *call, const struct exec_spec *spec,
                            const char *task) {
    const char *session_id = json_text_at(call->args, "SessionID");
    AUTO_FREE char *new_id = id_new();
    json_t *request = record_encode(&exec_spec_type, spec);
    json_set_text(request, "SessionID", *session_id ? session_id : new_id);
    json_set_text(request, "AllocID", call->alloc->id);
    json_set_text(request, "Task", task);
    bool may_reach_host = acl_allows(call->who.acl, CAP_ALLOC_NODE_EXEC, call->alloc->namespace);
    json_object_set_new(request, "MayReachHost", json_boolean(may_reach_host));
    return request;
}

static int start_exec(struct call *call, struct error *err) {
    const struct alloc *alloc = call->alloc;
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = record_decode(&exec_spec_type, call->args, err);
    if (!spec || exec_spec_validate(spec, err) < 0)
        return -1;
    if (alloc_is_finished(alloc))
        return error_set(err, ERR_INVALID,
                         "exec not possible, client status of allocation %s is %s", alloc->id,
                         client_status_name(alloc->status));
    const char *task = choose_task(call, err);
    if (!task)
        return -1;
    json_auto_t *request = node_request(call, spec, task);
    bridge_start(&call->server->bridges, call->port,
                 port_call(call->node_link, EXEC_METHOD, request), "the node");
    return 0;
}

static void run_exec(struct call *call) {
    struct error err;
    call_answer(call, (struct answer){.err = start_exec(call, &err) < 0 ? &err : NULL});
}

const struct endpoint exec_endpoints[] = {
    {.method = EXEC_METHOD,
     .routes = {"GET /v1/exec", "GET /v1/client/allocation/{AllocID}/exec"},
     .access = ACCESS_CAPABILITY,
     .needs = CAP_ALLOC_EXEC,
     .finds = TARGET_ANY_ALLOC,
     .node_protocol = 1,
     .is_stream = true,
     .run = run_exec},
    {0},
};
