/* Calls that go to Nomad's RPC with the caller's token, and are answered as its HTTP API would. */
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
    bool names_signal, is_login;
    const char *missing; /* the 404 for a nil result; without it, nil is null */
    /* Optional: changes the result, or each entry of a list, into what HTTP shows. */
    void (*translate)(json_t *object);
} passed_calls[] = {
    {"ACL.ResolveToken", .names_token = true, .missing = "ACL token not found",
     .translate = nomad_translate_token},
    {"ACL.Login", .is_login = true, .translate = nomad_translate_token},
    {"ACL.OIDCCompleteAuth", .is_login = true, .translate = nomad_translate_token},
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
    struct rpc_pool_call *sent;
};

static void query_free(void *ctx) {
    struct query *query = ctx;
    query->call->pending.cancel = NULL;
    rpc_pool_call_cancel(query->sent);
    free_later(query);
}

void nomad_set_uuid_prefix(json_t *args, const char *prefix) {
    char digits[2 * UUID_BYTES + 1] = "";
    size_t count = 0;
    for (; count < sizeof(digits) - 1 && (isxdigit((uint8_t)*prefix) || *prefix == '-'); prefix++)
        if (*prefix != '-')
            digits[count++] = *prefix;
    digits[count - count % 2] = '\0';
    json_set_text(args, "Prefix", digits);
}

static json_t *list_result(const struct query *query, const json_t *entries) {
    json_t *list = json_array(), *entry;
    size_t index;
    json_array_foreach (entries, index, entry) {
        if (query->passed->lists_uuids &&
            !text_after(json_text_at(entry, "ID"), query->call->options->prefix))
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
    struct query *query = ctx;
    struct error err;
    json_auto_t *result = failure ? NULL : result_of(query, reply, &err);
    nomad_repair_text(result); /* not sooner: a hash is bytes */
    const char *next_token = json_text_at(reply, "NextToken");
    query->sent = NULL;
    query_free(query);
    if (result && query->passed->is_login)
        nomad_finish_login(query->call, result);
    else
        call_answer(query->call, (struct answer){result    ? NULL
                                                 : failure ? failure
                                                           : &err,
                                                 result, json_int_at(reply, "Index"),
                                                 .next_token = *next_token ? next_token : NULL});
}

/* Built anew: a key such as "Forwarded" changes whom Nomad trusts. */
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
        nomad_set_uuid_prefix(args, call->options->prefix);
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
    json_auto_t *args = passed_arguments(call, passed);
    if (passed->names_signal && spell_signal(args, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    uint64_t wait_ms = call->options->min_index ? MAX(call_wait_ms(call), 1) : 0;
    json_object_set_new(args, "MaxQueryTime", json_integer((int64_t)wait_ms * MILLISECOND_NS));
    json_set_text(args, "Region", call->region);
    json_set_text(args, "Namespace", call->namespace);
    struct query *query = NEW(struct query);
    *query = (struct query){call, .passed = passed};
    query->sent = rpc_pool_call(call->server->pool, nomad_backend_of(call->backend)->servers,
                                method, args, wait_ms + ANSWER_TIMEOUT_MS, on_passed_reply, query);
    call->pending = (struct operation){query_free, query};
}
