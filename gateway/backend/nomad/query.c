#include "gateway/backend/nomad/query.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/backend/nomad/methods.h"
#include "gateway/backend/nomad/objects.h"

#define ANSWER_TIMEOUT_MS 60000
#define UUID_BYTES 16
#define NIL_UUID "00000000-0000-0000-0000-000000000000"

struct nomad_query {
    const struct nomad_method *method;
    char *id_prefix; /* that the entries of a list must have */
    struct rpc_pool_call *sent;
    answer_fn *answered;
    void *ctx;
};

static const struct nomad_argument common_arguments[] = {
    {"Namespace", JSON_STRING}, {"Prefix", JSON_STRING},   {"Filter", JSON_STRING},
    {"NextToken", JSON_STRING}, {"PerPage", JSON_INTEGER}, {"MinQueryIndex", JSON_INTEGER},
    {"Reverse", JSON_TRUE},     {"AllowStale", JSON_TRUE},
};

static int copy_arguments(json_t *request, const json_t *args, const struct nomad_argument *allowed,
                          size_t count, struct error *err) {
    for (size_t i = 0; i < count && allowed[i].key; i++) {
        json_t *value = json_object_get(args, allowed[i].key);
        if (!value || json_is_null(value) || (json_is_string(value) && !json_string_length(value)))
            continue;
        if ((json_is_boolean(value) ? JSON_TRUE : json_typeof(value)) != allowed[i].type)
            return error_set(err, ERR_INVALID, "%s has the wrong type", allowed[i].key);
        json_object_set(request, allowed[i].key, value);
    }
    return 0;
}

/* As much of a UUID's prefix as is whole bytes. */
static void cut_to_bytes(json_t *request, const char *prefix) {
    char digits[2 * UUID_BYTES + 1] = "";
    size_t count = 0;
    for (; count < sizeof(digits) - 1 && (isxdigit((uint8_t)*prefix) || *prefix == '-'); prefix++)
        if (*prefix != '-')
            digits[count++] = *prefix;
    digits[count - count % 2] = '\0';
    json_set_text(request, "Prefix", digits);
}

/* Built anew: a key such as a node's "SecretID" or "Forwarded" changes whom Nomad trusts. */
static json_t *build_request(const struct call *call, const struct nomad_method *method,
                             const json_t *args, struct error *err) {
    const char *token = json_text_at(call->args, "AuthToken");
    json_auto_t *request = json_object();
    json_set_text(request, "AuthToken", token);
    json_set_text(request, "Namespace", call->namespace);
    if (copy_arguments(request, args, common_arguments, ARRAY_SIZE(common_arguments), err) < 0 ||
        copy_arguments(request, args, method->arguments, ARRAY_SIZE(method->arguments), err) < 0)
        return NULL;
    if (method->names_token) /* a secret that is no UUID would be an internal error */
        json_set_text(request, "SecretID", id_is_valid(token) ? token : NIL_UUID);
    if (method->lists_uuids)
        cut_to_bytes(request, json_text_at(args, "Prefix"));
    return TAKE(request);
}

static json_t *list_result(const struct nomad_query *query, const json_t *entries) {
    json_t *list = json_array(), *entry;
    size_t index;
    json_array_foreach (entries, index, entry) {
        if (!text_after(json_text_at(entry, "ID"), query->id_prefix))
            continue;
        if (query->method->translate)
            query->method->translate(entry);
        json_array_append(list, entry);
    }
    return list;
}

static json_t *result_of(const struct nomad_query *query, json_t *reply, struct error *err) {
    const struct nomad_method *method = query->method;
    json_t *value = method->reply_key ? json_object_get(reply, method->reply_key) : reply;
    if (method->is_list)
        return list_result(query, value);
    if (method->missing && !json_is_object(value)) {
        error_set(err, ERR_NOT_FOUND, "%s", method->missing);
        return NULL;
    }
    if (method->translate)
        method->translate(value);
    return value ? json_incref(value) : json_null();
}

void nomad_query_cancel(void *ctx) {
    struct nomad_query *query = ctx;
    if (!query)
        return;
    rpc_pool_call_cancel(query->sent);
    free(query->id_prefix);
    free_later(query);
}

static void on_reply(void *ctx, json_t *reply, const struct error *failure) {
    struct nomad_query *query = ctx;
    struct error err;
    json_auto_t *result = failure ? NULL : result_of(query, reply, &err);
    const char *next_token = json_text_at(reply, "NextToken");
    struct answer answer = {failure, result, json_int_at(reply, "Index"),
                            *next_token ? next_token : NULL};
    if (!failure && !result)
        answer.err = &err;
    nomad_repair_text(result);
    query->sent = NULL;
    nomad_query_cancel(query);
    query->answered(query->ctx, &answer);
}

struct nomad_query *nomad_query(const struct call *call, const struct rpc_destination *nomad,
                                const char *name, const json_t *args, answer_fn *answered,
                                void *ctx, struct error *err) {
    const struct nomad_method *method = nomad_method_named(name);
    if (!method) {
        error_set(err, ERR_UNSUPPORTED,
                  "region \"%s\" is a Nomad cluster, and orch does not pass %s on: "
                  "call Nomad itself",
                  nomad->region, name);
        return NULL;
    }
    json_auto_t *request = build_request(call, method, args, err);
    if (!request)
        return NULL;
    uint64_t wait_ms = json_int_at(request, "MinQueryIndex") ? MAX(call_wait_ms(call), 1) : 0;
    json_object_set_new(request, "MaxQueryTime", json_integer((int64_t)wait_ms * MILLISECOND_NS));
    json_set_text(request, "Region", nomad->region);

    struct nomad_query *query = NEW(struct nomad_query);
    *query = (struct nomad_query){.method = method, .answered = answered, .ctx = ctx};
    query->id_prefix = xstrdup(method->lists_uuids ? json_text_at(args, "Prefix") : "");
    query->sent = rpc_pool_call(call->server->pool, nomad, name, request,
                                wait_ms + ANSWER_TIMEOUT_MS, on_reply, query);
    return query;
}
