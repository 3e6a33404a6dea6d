#include "gateway/backend/nomad/resolve.h"

#include "base/id.h"
#include "base/text.h"
#include "gateway/backend/nomad/query.h"
#include "model/alloc.h"

struct nomad_resolve {
    const struct call *call;
    const struct rpc_destination *nomad;
    const char *alloc_id, *job_id, *task; /* as asked for */
    struct nomad_query *query;
    nomad_resolved_fn *done;
    void *ctx;
};

void nomad_resolve_cancel(struct nomad_resolve *resolve) {
    if (!resolve)
        return;
    nomad_query_cancel(resolve->query);
    free_later(resolve);
}

static const char *choose_task(const json_t *alloc, const char *wanted, struct error *err) {
    json_t *states = json_object_get(alloc, "TaskStates"), *state;
    const char *name, *status = json_text_at(alloc, "ClientStatus");
    if (!json_object_size(states) ||
        !(text_equal(status, "running") || text_equal(status, "pending"))) {
        error_set(err, ERR_INVALID, "exec not possible, client status of allocation %s is %s",
                  json_text_at(alloc, "ID"), status);
        return NULL;
    }
    CLEANUP(strings_clear) struct strings names = {0};
    json_object_foreach (states, name, state) {
        if (*wanted ? text_equal(name, wanted) : json_object_size(states) == 1)
            return name;
        strings_add(&names, name);
    }
    AUTO_FREE char *list = strings_join(&names, ", ");
    if (*wanted)
        error_set(err, ERR_NOT_FOUND, "no task \"%s\" in the allocation, only: %s", wanted, list);
    else
        error_set(err, ERR_INVALID, "must provide task name, one of: %s", list);
    return NULL;
}

static const json_t *entry_named(const json_t *list, const char *name) {
    size_t index;
    const json_t *entry;
    json_array_foreach (list, index, entry)
        if (text_equal(json_text_at(entry, "Name"), name))
            return entry;
    return NULL;
}

static const char *driver_of(const json_t *alloc, const char *task) {
    const json_t *groups = json_object_get(json_object_get(alloc, "Job"), "TaskGroups");
    const json_t *group = entry_named(groups, json_text_at(alloc, "TaskGroup"));
    return json_text_at(entry_named(json_object_get(group, "Tasks"), task), "Driver");
}

/* Takes an allocation, or NULL with an error. */
static void finish(struct nomad_resolve *resolve, const json_t *alloc, const struct error *err) {
    struct error no_task;
    const char *task = alloc ? choose_task(alloc, resolve->task, &no_task) : NULL;
    struct nomad_target target = {.alloc_id = json_text_at(alloc, "ID"),
                                  .job_id = json_text_at(alloc, "JobID"),
                                  .namespace = json_text_at(alloc, "Namespace"),
                                  .task = task,
                                  .node_id = json_text_at(alloc, "NodeID"),
                                  .node_name = json_text_at(alloc, "NodeName"),
                                  .driver = task ? driver_of(alloc, task) : NULL};
    free_later(resolve);
    if (target.task)
        resolve->done(resolve->ctx, &target, NULL);
    else
        resolve->done(resolve->ctx, NULL, alloc ? &no_task : err);
}

static int ask(struct nomad_resolve *resolve, const char *method, const char *key,
               const char *value, answer_fn *answered, struct error *err) {
    json_auto_t *args = json_object();
    json_set_text(args, key, value);
    resolve->query =
        nomad_query(resolve->call, resolve->nomad, method, args, answered, resolve, err);
    return resolve->query ? 0 : -1;
}

static void on_whole(void *ctx, const struct answer *answer) {
    finish(ctx, answer->result, answer->err);
}

/* Takes a stub, which does not name the tasks' drivers; or NULL with an error. */
static void finish_from_stub(struct nomad_resolve *resolve, const json_t *stub,
                             const struct error *failure) {
    struct error err;
    if (!stub)
        finish(resolve, NULL, failure);
    else if (ask(resolve, "Alloc.GetAlloc", "AllocID", json_text_at(stub, "ID"), on_whole, &err) <
             0)
        finish(resolve, NULL, &err);
}

static void on_matches(void *ctx, const struct answer *answer) {
    struct nomad_resolve *resolve = ctx;
    const json_t *first = json_array_get(answer->result, 0);
    const json_t *second = json_array_get(answer->result, 1);
    struct error err;
    if (second)
        error_set(&err, ERR_INVALID, "\"%s\" begins more than one allocation: %s, %s",
                  resolve->alloc_id, json_text_at(first, "ID"), json_text_at(second, "ID"));
    else
        error_set(&err, ERR_NOT_FOUND, "Unknown allocation \"%s\"", resolve->alloc_id);
    finish_from_stub(resolve, second ? NULL : first, answer->err ? answer->err : &err);
}

static int ask_by_prefix(struct nomad_resolve *resolve, struct error *err) {
    return ask(resolve, "Alloc.List", "Prefix", resolve->alloc_id, on_matches, err);
}

static void on_alloc(void *ctx, const struct answer *answer) {
    struct error err;
    /* Nomad calls it unknown to a token that may not read it; a list tells that from a denial. */
    if (!answer->err || answer->err->code != ERR_NOT_FOUND)
        finish(ctx, answer->result, answer->err);
    else if (ask_by_prefix(ctx, &err) < 0)
        finish(ctx, NULL, &err);
}

/* At random, so that shells spread over the allocations; but the same for a repeated start. */
static size_t draw(const struct call *call) {
    const char *session_id = json_text_at(call->args, "SessionID");
    if (id_is_valid(session_id))
        return strtoul(session_id, NULL, 16);
    size_t number;
    random_fill(&number, sizeof(number));
    return number;
}

static void on_allocs_of_job(void *ctx, const struct answer *answer) {
    struct nomad_resolve *resolve = ctx;
    CLEANUP(vec_clear) struct vec running = {0};
    struct error err;
    size_t index;
    json_t *alloc;
    json_array_foreach (answer->result, index, alloc)
        if (alloc_json_runs(alloc, resolve->task))
            vec_push(&running, alloc);
    if (*resolve->task)
        error_set(&err, ERR_NOT_FOUND, "job \"%s\" has no running task \"%s\"", resolve->job_id,
                  resolve->task);
    else
        error_set(&err, ERR_NOT_FOUND, "job \"%s\" has no running allocation", resolve->job_id);
    finish_from_stub(resolve,
                     running.count ? running.items[draw(resolve->call) % running.count] : NULL,
                     answer->err ? answer->err : &err);
}

static int ask_first(struct nomad_resolve *resolve, struct error *err) {
    if (id_is_valid(resolve->alloc_id))
        return ask(resolve, "Alloc.GetAlloc", "AllocID", resolve->alloc_id, on_alloc, err);
    if (*resolve->alloc_id)
        return ask_by_prefix(resolve, err);
    if (*resolve->job_id)
        return ask(resolve, "Job.Allocations", "JobID", resolve->job_id, on_allocs_of_job, err);
    return error_set(err, ERR_INVALID, "missing AllocID");
}

struct nomad_resolve *nomad_resolve(const struct call *call, const struct rpc_destination *nomad,
                                    nomad_resolved_fn *done, void *ctx, struct error *err) {
    AUTO_FREE struct nomad_resolve *resolve = NEW(struct nomad_resolve);
    *resolve = (struct nomad_resolve){.call = call,
                                      .nomad = nomad,
                                      .alloc_id = json_text_at(call->args, "AllocID"),
                                      .job_id = json_text_at(call->args, "JobID"),
                                      .task = json_text_at(call->args, "Task"),
                                      .done = done,
                                      .ctx = ctx};
    return ask_first(resolve, err) < 0 ? NULL : TAKE(resolve);
}
