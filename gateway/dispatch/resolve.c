#include "gateway/dispatch/resolve.h"

#include "base/id.h"
#include "base/text.h"
#include "gateway/core/backend.h"
#include "gateway/dispatch/lookup.h"
#include "model/job/actions.h"

static void finish(struct resolution *resolution, const struct error *err) {
    resolution->done(resolution->call, err);
}

/* NULL with an error if the caller must say which. */
static const char *choose_task(const struct aim *aim, const struct allocation *allocation,
                               struct error *err) {
    const struct strings *tasks = &allocation->tasks;
    if (!tasks->count || strings_contain(tasks, aim->task))
        return aim->task;
    if (!*aim->task && (tasks->count == 1 || aim->takes_any_task))
        return tasks->items[0];
    AUTO_FREE char *list = strings_join(tasks, ", ");
    if (*aim->task)
        error_set(err, ERR_NOT_FOUND, "no task \"%s\" in the allocation, only: %s", aim->task,
                  list);
    else
        error_set(err, ERR_INVALID, "must provide task name, one of: %s", list);
    return NULL;
}

static int set_target(struct resolution *resolution, const struct allocation *allocation,
                      struct error *err) {
    const struct aim *aim = &resolution->aim;
    struct target target = allocation->place;
    if (allocation->has_ended && !aim->takes_ended)
        return error_set(err, ERR_INVALID,
                         "exec not possible, client status of allocation %s is %s", target.alloc_id,
                         allocation->client_status);
    const char *job_id = resolution->call->options->job_id;
    if (aim->action && !text_equal(target.job_id, job_id))
        return error_set(err, ERR_INVALID, "job %s does not have allocation %s", job_id,
                         target.alloc_id);
    if (aim->group && !text_equal(allocation->group, aim->group))
        return error_set(err, ERR_INVALID, "allocation %s is of group \"%s\", not \"%s\"",
                         target.alloc_id, allocation->group, aim->group);
    target.session_id = "";
    target.task = aim->kind == AIM_AT_TASK ? (char *)choose_task(aim, allocation, err) : "";
    if (!target.task)
        return -1;
    target.reaches_host = strings_contain(&allocation->host_tasks, target.task);
    target.is_isolated = strings_contain(&allocation->isolated_tasks, target.task);
    target.has_own_network = strings_contain(&allocation->own_network_tasks, target.task);
    if (aim->action &&
        actions_find(allocation->actions, target.task, aim->action, &target.command, err) < 0)
        return -1;
    resolution->call->target = record_copy(&target_type, &target);
    strings_clear(&target.command);
    return 0;
}

static void on_allocation(void *ctx, const struct allocation *allocation,
                          const struct error *failure) {
    struct error err;
    finish(ctx, failure ? failure : set_target(ctx, allocation, &err) < 0 ? &err : NULL);
}

static void get_allocation(struct resolution *resolution, const char *id) {
    resolution->call->backend->ops->get_allocation(resolution->call, id, on_allocation, resolution);
}

static void on_prefix_matches(void *ctx, const struct strings *ids, const struct error *failure) {
    struct resolution *resolution = ctx;
    const char *prefix = resolution->call->options->alloc_id;
    struct error err;
    if (!failure && ids->count == 1) {
        get_allocation(resolution, ids->items[0]);
        return;
    }
    if (!failure && ids->count)
        error_set(&err, ERR_INVALID, "\"%s\" begins more than one allocation: %s, %s", prefix,
                  ids->items[0], ids->items[1]);
    else
        error_set(&err, ERR_NOT_FOUND, "Unknown allocation \"%s\"", prefix);
    finish(resolution, failure ? failure : &err);
}

/* Shells spread over a job's allocations, and a start that is sent again finds the same one. */
static size_t draw(const char *session_id) {
    size_t number = strtoul(session_id, NULL, 16);
    if (!*session_id)
        random_fill(&number, sizeof(number));
    return number;
}

static void on_running_in_job(void *ctx, const struct strings *ids, const struct error *failure) {
    struct resolution *resolution = ctx;
    const struct call_options *options = resolution->call->options;
    struct error err;
    if (!failure && ids->count) {
        get_allocation(resolution, ids->items[draw(options->session_id) % ids->count]);
        return;
    }
    if (resolution->aim.group)
        error_set(&err, ERR_NOT_FOUND, "job \"%s\" has no such task running in group \"%s\"",
                  options->job_id, resolution->aim.group);
    else if (*resolution->aim.task)
        error_set(&err, ERR_NOT_FOUND, "job \"%s\" has no running task \"%s\"", options->job_id,
                  resolution->aim.task);
    else
        error_set(&err, ERR_NOT_FOUND, "job \"%s\" has no running allocation", options->job_id);
    finish(resolution, failure ? failure : &err);
}

static int resolve_session(struct call *call, struct error *err) {
    if (lookup_session(call, err) < 0)
        return -1;
    const struct session_info *info = call->session;
    call->target = record_copy(
        &target_type, &(struct target){info->namespace, info->job_id, info->alloc_id, info->task,
                                       info->node_id, info->node_name, info->reaches_host,
                                       .session_id = info->id, .alloc_name = info->alloc_name});
    return 0;
}

void resolve_target(struct resolution *resolution) {
    struct call *call = resolution->call;
    const struct backend_ops *backend = call->backend->ops;
    const struct call_options *options = call->options;
    bool is_loose = resolution->aim.kind == AIM_AT_TASK;
    struct error err;
    if (resolution->aim.kind == AIM_AT_SESSION)
        finish(resolution, resolve_session(call, &err) < 0 ? &err : NULL);
    else if (is_loose && !*options->alloc_id && *options->job_id)
        backend->list_of_job(call, options->job_id, resolution->aim.group ?: "",
                             resolution->aim.task, on_running_in_job, resolution);
    else if (!*options->alloc_id)
        finish(resolution, &(struct error){ERR_INVALID, "missing AllocID"});
    else if (is_loose && !id_is_valid(options->alloc_id))
        backend->list_by_prefix(call, options->alloc_id, on_prefix_matches, resolution);
    else
        get_allocation(resolution, options->alloc_id);
}
