/* Unary calls to Nomad with the caller's token: those that pass through, which are answered as
 * Nomad's HTTP API would answer them, and those that resolve a stream's target. */
#include <ctype.h>
#include <signal.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/backend/nomad/backend_private.h"

#define ANSWER_TIMEOUT_MS 60000
#define UUID_BYTES 16

/* The endpoints that pass through, and how Nomad's RPC differs from its HTTP API for each. Their
 * arguments and the shape of their replies are those of their rows. */
static const struct passed_call {
    const char *method;
    bool lists_uuids; /* Nomad takes only whole bytes of them as a prefix */
    bool names_token; /* the caller's token is also the argument "SecretID" */
    bool names_signal;
    const char *missing; /* the 404 for a nil result; without it, nil is null */
    /* Optional: changes the result, or each entry of a list, into what HTTP shows. */
    void (*translate)(json_t *object);
} passed_calls[] = {
    {"ACL.ResolveToken", .names_token = true, .missing = "ACL token not found",
     .translate = nomad_translate_token},
    {"Alloc.List", .lists_uuids = true},
    {"Alloc.GetAlloc", .missing = "alloc not found", .translate = nomad_translate_alloc},
    {.method = "ClientAllocations.Checks"},
    {.method = "ClientAllocations.GarbageCollect"},
    {.method = "ClientAllocations.GarbageCollectAll"},
    {.method = "ClientAllocations.Restart"},
    {"ClientAllocations.Signal", .names_signal = true},
    {.method = "ClientAllocations.Stats"},
    {.method = "ClientStats.Stats"},
    {"Eval.List", .lists_uuids = true},
    {"Eval.GetEval", .missing = "eval not found"},
    {.method = "Eval.Allocations"},
    {.method = "Job.List"},
    {"Job.GetJob", .missing = "job not found", .translate = nomad_translate_job},
    {"Job.Summary", .missing = "job not found"},
    {.method = "Job.Allocations"},
    {.method = "Job.Evaluations"},
    {.method = "Job.LatestDeployment"},
    {"Namespace.ListNamespaces", .translate = nomad_translate_namespace},
    {"Namespace.GetNamespace", .missing = "Namespace not found",
     .translate = nomad_translate_namespace},
    {"Node.List", .lists_uuids = true, .translate = nomad_translate_node_stub},
    {"Node.GetNode", .missing = "node not found", .translate = nomad_translate_node},
    {"Node.GetAllocs", .translate = nomad_translate_alloc},
    {.method = "Status.Leader"},
};

/* A call to Nomad that `call->pending` stands for. */
struct query {
    struct call *call;
    const struct passed_call *passed;
    char *id; /* of the allocation that is asked for, or the prefix that entries must have */
    const char *group, *task; /* that a job's allocations must have */
    allocation_ids_fn *got_ids;
    allocation_fn *got_allocation;
    void *ctx;
    struct rpc_pool_call *sent;
};

static void query_free(void *ctx) {
    struct query *query = ctx;
    query->call->pending.cancel = NULL;
    rpc_pool_call_cancel(query->sent);
    free_later(query->id);
    free_later(query);
}

/* The start of every callback. Returns the query, which lasts until the callback returns. */
static struct query *query_answered(void *ctx, json_t *reply) {
    struct query *query = ctx;
    query->sent = NULL;
    query_free(query);
    nomad_repair_text(reply);
    return query;
}

/* Takes `args`, which are built anew: a key such as "Forwarded" changes whom Nomad trusts. */
static void query_send(struct query fields, const char *method, json_t *args, uint64_t wait_ms,
                       rpc_done_fn *done) {
    struct call *call = fields.call;
    struct query *query = NEW(struct query);
    *query = fields;
    query->id = xstrdup(fields.id ? fields.id : "");
    json_set_text(args, "Region", call->region);
    json_set_text(args, "Namespace", call->namespace);
    json_set_text(args, "AuthToken", call->options->auth_token);
    query->sent = rpc_pool_call(call->server->pool, nomad_backend_of(call->backend)->servers,
                                method, args, wait_ms + ANSWER_TIMEOUT_MS, done, query);
    json_decref(args);
    call->pending = (struct operation){query_free, query};
}

/* As much of a UUID's prefix as is whole bytes. */
static void set_uuid_prefix(json_t *args, const char *prefix) {
    char digits[2 * UUID_BYTES + 1] = "";
    size_t count = 0;
    for (; count < sizeof(digits) - 1 && (isxdigit((uint8_t)*prefix) || *prefix == '-'); prefix++)
        if (*prefix != '-')
            digits[count++] = *prefix;
    digits[count - count % 2] = '\0';
    json_set_text(args, "Prefix", digits);
}

/* Passing through. */

static json_t *list_result(const struct query *query, const json_t *entries) {
    json_t *list = json_array(), *entry;
    size_t index;
    json_array_foreach (entries, index, entry) {
        if (!text_after(json_text_at(entry, "ID"), query->id))
            continue;
        if (query->passed->translate)
            query->passed->translate(entry);
        json_array_append(list, entry);
    }
    return list;
}

static json_t *result_of(const struct query *query, json_t *reply, struct error *err) {
    const struct endpoint *endpoint = query->call->endpoint;
    json_t *value = endpoint->reply_key ? json_object_get(reply, endpoint->reply_key) : reply;
    if (endpoint->list)
        return list_result(query, value);
    if (query->passed->missing && !json_is_object(value))
        return refuse(err, ERR_NOT_FOUND, "%s", query->passed->missing);
    if (query->passed->translate)
        query->passed->translate(value);
    return value ? json_incref(value) : json_null();
}

static void on_passed_reply(void *ctx, json_t *reply, const struct error *failure) {
    struct error err;
    /* Before the text is repaired: a hash is bytes. */
    json_auto_t *result = failure ? NULL : result_of(ctx, reply, &err);
    const char *next_token = json_text_at(reply, "NextToken");
    call_answer(query_answered(ctx, result)->call,
                (struct answer){result    ? NULL
                                : failure ? failure
                                          : &err,
                                result, json_int_at(reply, "Index"),
                                .next_token = *next_token ? next_token : NULL});
}

static json_t *passed_arguments(const struct call *call, const struct passed_call *passed) {
    static const char *const unknown_to_nomad[] = {"SessionID", "WholeList", "Hops", "ExpectsNode"};
    const char *token = call->options->auth_token;
    json_t *args = record_encode(&call_options_type, call->options);
    for (size_t i = 0; i < ARRAY_SIZE(unknown_to_nomad); i++)
        json_object_del(args, unknown_to_nomad[i]);
    if (call->request)
        json_object_update_new(args, record_encode(call->endpoint->request, call->request));
    if (passed->names_token) /* a secret that is no UUID would be an internal error */
        json_set_text(args, "SecretID", id_is_valid(token) ? token : NIL_UUID);
    if (passed->lists_uuids)
        set_uuid_prefix(args, call->options->prefix);
    return args;
}

/* Nomad's drivers send SIGINT for any name that they do not know, such as "HUP". */
static int spell_signal(json_t *args, struct error *err) {
    const char *given = json_text_at(args, "Signal");
    int number = signal_from_name(given);
    if (!*given)
        return error_set(err, ERR_INVALID, "missing Signal");
    if (!number)
        return error_set(err, ERR_INVALID, "unknown signal \"%s\"", given);
    if (number == SIGCHLD || number == SIGURG || number == SIGSTKFLT || number == SIGPWR ||
        number == SIGVTALRM)
        return error_set(err, ERR_INVALID, "Nomad cannot send the signal \"%s\"", given);
    AUTO_FREE char *name = signal_name(number);
    json_set_text(args, "Signal", name);
    return 0;
}

void nomad_call(struct call *call) {
    const char *method = call->endpoint->method;
    const struct passed_call *passed = passed_calls;
    while (passed < passed_calls + ARRAY_SIZE(passed_calls) && !text_equal(passed->method, method))
        passed++;
    if (passed == passed_calls + ARRAY_SIZE(passed_calls)) {
        call_refuse(call, ERR_UNSUPPORTED,
                    "region \"%s\" is a Nomad cluster, and orch passes %s on only at an address "
                    "that reaches its http_servers",
                    call->region, method);
        return;
    }
    struct error err;
    json_t *args = passed_arguments(call, passed);
    if (passed->names_signal && spell_signal(args, &err) < 0) {
        json_decref(args);
        call_fail(call, &err);
        return;
    }
    uint64_t wait_ms = call->options->min_index ? MAX(call_wait_ms(call), 1) : 0;
    json_object_set_new(args, "MaxQueryTime", json_integer((int64_t)wait_ms * MILLISECOND_NS));
    query_send((struct query){call, passed, .id = passed->lists_uuids ? call->options->prefix : ""},
               method, args, wait_ms, on_passed_reply);
}

/* Resolving. */

static void on_listed(void *ctx, json_t *reply, const struct error *err) {
    const struct query *query = query_answered(ctx, reply);
    CLEANUP(strings_clear) struct strings ids = {0};
    size_t index;
    const json_t *stub;
    json_array_foreach (json_object_get(reply, "Allocations"), index, stub)
        if (query->task
                ? alloc_json_runs(stub, query->task) &&
                      (!*query->group || text_equal(json_text_at(stub, "TaskGroup"), query->group))
                : text_after(json_text_at(stub, "ID"), query->id) != NULL)
            strings_add(&ids, json_text_at(stub, "ID"));
    query->got_ids(query->ctx, &ids, err);
}

static void list_allocations(struct query query, rpc_done_fn *done) {
    json_t *args = json_object();
    set_uuid_prefix(args, query.id);
    query_send(query, "Alloc.List", args, 0, done);
}

void nomad_list_by_prefix(struct call *call, const char *prefix, allocation_ids_fn *done,
                          void *ctx) {
    list_allocations((struct query){call, .id = (char *)prefix, .got_ids = done, .ctx = ctx},
                     on_listed);
}

void nomad_list_of_job(struct call *call, const char *job_id, const char *group, const char *task,
                       allocation_ids_fn *done, void *ctx) {
    json_t *args = json_object();
    json_set_text(args, "JobID", job_id);
    query_send((struct query){call, .group = group, .task = task, .got_ids = done, .ctx = ctx},
               "Job.Allocations", args, 0, on_listed);
}

static void on_unknown_or_denied(void *ctx, json_t *reply, const struct error *failure) {
    const struct query *query = query_answered(ctx, NULL);
    struct error err;
    error_set(&err, ERR_NOT_FOUND, "Unknown allocation \"%s\"", query->id);
    query->got_allocation(query->ctx, NULL, failure ? failure : &err);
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
            strings_add(&allocation->tasks, json_text_at(task, "Name"));
            add_actions(allocation, task);
            if (text_equal(json_text_at(task, "Driver"), "raw_exec"))
                strings_add(&allocation->host_tasks, json_text_at(task, "Name"));
        }
    }
}

static void on_allocation(void *ctx, json_t *reply, const struct error *err) {
    const struct query *query = query_answered(ctx, reply);
    const json_t *alloc = json_object_get(reply, "Alloc");
    /* Nomad calls it unknown to a token that may not read it; a list tells that from a denial. */
    if (err ? err->code == ERR_NOT_FOUND : !json_is_object(alloc)) {
        list_allocations(*query, on_unknown_or_denied);
        return;
    }
    struct nomad_backend *nomad = nomad_backend_of(query->call->backend);
    json_decref(nomad->last_resolved);
    nomad->last_resolved = json_incref(reply);
    nomad->resolved_at_ms = loop_now_ms();
    const char *status = json_text_at(alloc, "ClientStatus");
    struct allocation allocation = {
        {(char *)json_text_at(alloc, "Namespace"), (char *)json_text_at(alloc, "JobID"),
         (char *)json_text_at(alloc, "ID"), .node_id = (char *)json_text_at(alloc, "NodeID"),
         .node_name = (char *)json_text_at(alloc, "NodeName")},
        status,
        .has_ended = !json_object_size(json_object_get(alloc, "TaskStates")) ||
                     !(text_equal(status, "running") || text_equal(status, "pending")),
        .group = json_text_at(alloc, "TaskGroup"),
        .actions = json_array()};
    add_tasks(&allocation, alloc);
    query->got_allocation(query->ctx, err ? NULL : &allocation, err);
    strings_clear(&allocation.tasks);
    strings_clear(&allocation.host_tasks);
    json_decref(allocation.actions);
}

void nomad_get_allocation(struct call *call, const char *id, allocation_fn *done, void *ctx) {
    /* Reading an allocation takes read-job, which reading its logs does not. */
    if (call->permission.action == ACTION_READ_LOGS) {
        done(ctx,
             &(struct allocation){.place = {(char *)call->namespace, "", (char *)id, .node_id = "",
                                            .node_name = ""}},
             NULL);
        return;
    }
    json_t *args = json_object();
    json_set_text(args, "AllocID", id);
    query_send((struct query){call, .id = (char *)id, .got_allocation = done, .ctx = ctx},
               "Alloc.GetAlloc", args, 0, on_allocation);
}
