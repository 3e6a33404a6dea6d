/* Finds a stream's allocation in Nomad. The caller's token goes first. What that cannot see, and
 * orch's own rights let the caller use, is found with the gateway's. */
#include "base/text.h"
#include "gateway/access/refusal.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/session/rights.h"

#define ANSWER_TIMEOUT_MS 60000

/* What `call->pending` stands for. */
struct search {
    struct call *call;
    char *id;                          /* of the allocation, or a prefix */
    const char *job_id, *group, *task; /* NULL unless a job's allocations are listed */
    allocation_ids_fn *got_ids;
    allocation_fn *got_allocation;
    void *ctx;
    bool uses_own_token;
    struct rpc_pool_call *sent;
};

static void search_free(void *ctx) {
    struct search *search = ctx;
    search->call->pending.cancel = NULL;
    rpc_pool_call_cancel(search->sent);
    free_later(search->id);
    free_later(search);
}

static struct search *search_new(struct search fields, const char *id) {
    struct search *search = NEW(struct search);
    *search = fields;
    search->id = xstrdup(id);
    fields.call->pending = (struct operation){search_free, search};
    return search;
}

/* Takes `args`. */
static void ask(struct search *search, const char *method, json_t *args, rpc_done_fn *answered) {
    const struct call *call = search->call;
    const struct rpc_destination *servers = nomad_backend_of(call->backend)->servers;
    json_set_text(args, "Region", call->region);
    json_set_text(args, "Namespace", call->namespace);
    json_set_text(args, "AuthToken",
                  search->uses_own_token ? servers->token : call->options->auth_token);
    search->sent = rpc_pool_call(call->server->pool, servers, method, args, ANSWER_TIMEOUT_MS,
                                 answered, search);
    json_decref(args);
}

static struct search *answered(void *ctx, json_t *reply) {
    struct search *search = ctx;
    search->sent = NULL;
    nomad_repair_text(reply);
    return search;
}

static const struct acl *callers_acl(const struct search *search) {
    return nomad_acl_of(nomad_backend_of(search->call->backend), search->call->principal);
}

static bool may_seek(const struct search *search, const char *namespace, const char *job_id) {
    return search->call->permission.action == ACTION_RUN_SESSION &&
           acl_may_seek(callers_acl(search), ACTION_RUN_SESSION, namespace, job_id);
}

/* What the gateway's token finds beyond the caller's rights must seem not to exist. */
static bool is_visible(const struct search *search, const json_t *alloc) {
    return json_is_object(alloc) &&
           (!search->uses_own_token ||
            may_seek(search, json_text_at(alloc, "Namespace"), json_text_at(alloc, "JobID")));
}

static bool changes_token(struct search *search, const char *namespace, const char *job_id) {
    if (search->uses_own_token || search->call->principal->is_management ||
        !nomad_backend_of(search->call->backend)->servers->token ||
        !may_seek(search, namespace, job_id))
        return false;
    return search->uses_own_token = true;
}

/* A caller who is refused may be counting on orch's rights. */
static const struct error *explained(const struct search *search, const struct error *failure,
                                     struct error *err) {
    if (!failure || failure->code != ERR_DENIED)
        return failure;
    *err = *failure;
    if (may_seek(search, search->call->namespace, search->job_id))
        error_set(err, ERR_DENIED,
                  "Permission denied: to find the task, the token or the gateway's token_file "
                  "needs read-job");
    error_add_policy_fault(err, callers_acl(search));
    return err;
}

/* Lists. */

static void list(struct search *search, rpc_done_fn *done) {
    json_t *args = json_object();
    if (search->job_id)
        json_set_text(args, "JobID", search->job_id);
    else
        nomad_set_uuid_prefix(args, search->id);
    ask(search, search->job_id ? "Job.Allocations" : "Alloc.List", args, done);
}

static bool is_wanted(const struct search *search, const json_t *stub) {
    if (!search->job_id)
        return text_after(json_text_at(stub, "ID"), search->id);
    return alloc_json_runs(stub, search->task) &&
           (!*search->group || text_equal(json_text_at(stub, "TaskGroup"), search->group));
}

static void on_listed(void *ctx, json_t *reply, const struct error *failure) {
    struct search *search = answered(ctx, reply);
    CLEANUP(strings_clear) struct strings ids = {0};
    size_t index;
    const json_t *stub;
    struct error err;
    json_array_foreach (json_object_get(reply, "Allocations"), index, stub)
        if (is_wanted(search, stub) && is_visible(search, stub))
            strings_add(&ids, json_text_at(stub, "ID"));
    /* With "*", Nomad leaves out the namespaces that it would refuse. */
    bool may_be_hidden = failure ? failure->code == ERR_DENIED
                                 : !ids.count && text_equal(search->call->namespace, "*");
    if (may_be_hidden && changes_token(search, search->call->namespace, search->job_id)) {
        list(search, on_listed);
        return;
    }
    search_free(search);
    search->got_ids(search->ctx, &ids, explained(search, failure, &err));
}

void nomad_list_by_prefix(struct call *call, const char *prefix, allocation_ids_fn *done,
                          void *ctx) {
    list(search_new((struct search){call, .got_ids = done, .ctx = ctx}, prefix), on_listed);
}

void nomad_list_of_job(struct call *call, const char *job_id, const char *group, const char *task,
                       allocation_ids_fn *done, void *ctx) {
    list(search_new((struct search){call, .job_id = job_id, group, task, done, .ctx = ctx}, ""),
         on_listed);
}

/* One allocation. */

static bool is_one_of(const char *text, const char *const *names) {
    while (*names && !text_equal(text, *names))
        names++;
    return *names;
}

/* `java` is left out: it isolates on Linux alone. */
static bool isolates_files(const char *driver) {
    return is_one_of(driver, (const char *[]){"docker", "podman", "exec", "exec2", NULL});
}

/* A container's own network_mode wins over its group's, and any other name may stand for the host.
 */
static bool has_own_network(const json_t *group, const json_t *task) {
    const char *driver = json_text_at(task, "Driver");
    const char *group_mode =
        json_text_at(json_array_get(json_object_get(group, "Networks"), 0), "Mode");
    const json_t *mode = json_object_get(json_object_get(task, "Config"), "network_mode");
    if (is_one_of(driver, (const char *[]){"docker", "podman", NULL}))
        return !mode ||
               (json_is_string(mode) &&
                is_one_of(json_string_value(mode), (const char *[]){"", "bridge", "none", NULL}));
    return isolates_files(driver) &&
           (text_equal(group_mode, "bridge") || text_after(group_mode, "cni/"));
}

static void add_actions(struct allocation *allocation, const json_t *task) {
    json_t *action;
    size_t index;
    json_array_foreach (json_object_get(task, "Actions"), index, action) {
        json_t *entry = json_copy(action);
        json_object_set(entry, "TaskName", json_object_get(task, "Name"));
        json_array_append_new(allocation->actions, entry);
    }
}

static void add_tasks(struct allocation *allocation, const json_t *alloc) {
    const json_t *group, *task;
    size_t i, j;
    json_array_foreach (json_object_get(json_object_get(alloc, "Job"), "TaskGroups"), i, group) {
        if (!text_equal(json_text_at(group, "Name"), json_text_at(alloc, "TaskGroup")))
            continue;
        json_array_foreach (json_object_get(group, "Tasks"), j, task) {
            const char *name = json_text_at(task, "Name"), *driver = json_text_at(task, "Driver");
            strings_add(&allocation->tasks, name);
            add_actions(allocation, task);
            if (text_equal(driver, "raw_exec"))
                strings_add(&allocation->host_tasks, name);
            if (isolates_files(driver))
                strings_add(&allocation->isolated_tasks, name);
            if (has_own_network(group, task))
                strings_add(&allocation->own_network_tasks, name);
        }
    }
}

/* In the task a label stands for its `to` port, and one that looks like a number for that number.
 */
static void add_ports(struct strings *ports, const json_t *alloc) {
    const json_t *shared = json_object_get(json_object_get(alloc, "AllocatedResources"), "Shared"),
                 *port;
    size_t index;
    json_array_foreach (json_object_get(shared, "Ports"), index, port) {
        const char *label = json_text_at(port, "Label");
        int64_t number = json_int_at(port, "Value"), inner = json_int_at(port, "To"), ignored;
        strings_adopt(ports, xasprintf("%jd", (intmax_t)number));
        if ((inner <= 0 || inner == number) && !text_to_int(label, 1, UINT16_MAX, &ignored))
            strings_add(ports, label);
    }
}

static void finish_with(struct search *search, json_t *reply) {
    const json_t *alloc = json_object_get(reply, "Alloc");
    struct nomad_backend *nomad = nomad_backend_of(search->call->backend);
    json_decref(nomad->last_resolved);
    nomad->last_resolved = json_incref(reply);
    nomad->resolved_at_ms = loop_now_ms();
    const char *status = json_text_at(alloc, "ClientStatus");
    struct allocation allocation = {
        {(char *)json_text_at(alloc, "Namespace"), (char *)json_text_at(alloc, "JobID"),
         (char *)json_text_at(alloc, "ID"), .node_id = (char *)json_text_at(alloc, "NodeID"),
         .node_name = (char *)json_text_at(alloc, "NodeName"), .is_in_nomad = true,
         .alloc_name = (char *)json_text_at(alloc, "Name")},
        status,
        .has_ended = !json_object_size(json_object_get(alloc, "TaskStates")) ||
                     !(text_equal(status, "running") || text_equal(status, "pending")),
        .group = json_text_at(alloc, "TaskGroup"),
        .actions = json_array()};
    add_tasks(&allocation, alloc);
    add_ports(&allocation.place.ports, alloc);
    search_free(search);
    search->got_allocation(search->ctx, &allocation, NULL);
    allocation_clear(&allocation);
}

static void fail(struct search *search, const struct error *failure) {
    struct error err;
    if (!failure)
        error_set(&err, ERR_NOT_FOUND, "Unknown allocation \"%s\"", search->id);
    search_free(search);
    search->got_allocation(search->ctx, NULL, explained(search, failure, &err) ?: &err);
}

static void on_unknown_or_denied(void *ctx, json_t *reply, const struct error *failure) {
    fail(answered(ctx, NULL), failure);
}

static void on_allocation(void *ctx, json_t *reply, const struct error *err);

static void get(struct search *search) {
    json_t *args = json_object();
    json_set_text(args, "AllocID", search->id);
    ask(search, "Alloc.GetAlloc", args, on_allocation);
}

static void on_allocation(void *ctx, json_t *reply, const struct error *err) {
    struct search *search = answered(ctx, reply);
    if (is_visible(search, json_object_get(reply, "Alloc"))) {
        finish_with(search, reply);
    } else if (err && err->code != ERR_NOT_FOUND && err->code != ERR_DENIED) {
        fail(search, err);
    } else if (changes_token(search, "*", ANY_JOB)) {
        get(search);
    } else {
        /* Nomad calls it unknown to a token that may not read it; a list tells that from a denial.
         */
        search->uses_own_token &=
            may_seek(search, search->call->namespace, ANY_JOB) &&
            !acl_allows(callers_acl(search), CAP_READ_JOB, search->call->namespace);
        list(search, on_unknown_or_denied);
    }
}

void nomad_get_allocation(struct call *call, const char *id, allocation_fn *done, void *ctx) {
    /* Reading an allocation takes read-job, which reading its logs does not. */
    if (call->permission.action == ACTION_READ_LOGS)
        done(ctx,
             &(struct allocation){.place = {(char *)call->namespace, "", (char *)id, .node_id = "",
                                            .node_name = "", .alloc_name = ""}},
             NULL);
    else
        get(search_new((struct search){call, .got_allocation = done, .ctx = ctx}, id));
}
