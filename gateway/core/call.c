#include "gateway/core/call.h"

#include "base/clock.h"

#define MAX_WAIT_MS 300000

static const struct field principal_fields[] = {
    FIELD(principal, secret, "Secret", FIELD_STRING),
    FIELD(principal, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(principal, name, "Name", FIELD_STRING),
    FIELD(principal, expires_at_ns, "ExpirationTime", FIELD_TIME),
    FIELD(principal, is_management, "Management", FIELD_BOOL),
    FIELD(principal, has_no_rights, "NoRights", FIELD_BOOL),
    FIELD(principal, person, "Person", FIELD_STRING),
    FIELD(principal, person_name, "PersonName", FIELD_STRING),
    FIELD(principal, why_no_person, "WhyNoPerson", FIELD_STRING),
    FIELD(principal, policies, "Policies", FIELD_JSON),
    FIELD(principal, policies_digest, "PoliciesDigest", FIELD_STRING),
};
const struct record_type principal_type = RECORD_TYPE(principal, principal_fields);

const struct principal nobody = {
    .secret = "",
    .accessor_id = "",
    .name = "",
    .person = "",
    .person_name = "",
    .why_no_person = "the token did not come from a login: run \"orch login\"",
    .policies_digest = "",
};

static const struct field list_fields[] = {
    FIELD(list_fields, resources, "Resources", FIELD_BOOL),
    FIELD(list_fields, task_states, "TaskStates", FIELD_BOOL, .initial = true),
    FIELD(list_fields, os, "OS", FIELD_BOOL),
    FIELD(list_fields, meta, "Meta", FIELD_BOOL),
};
static const struct record_type list_fields_type = RECORD_TYPE(list_fields, list_fields);

static const struct field options_fields[] = {
    FIELD(call_options, region, "Region", FIELD_STRING),
    FIELD(call_options, namespace, "Namespace", FIELD_STRING),
    FIELD(call_options, auth_token, "AuthToken", FIELD_STRING),
    FIELD(call_options, alloc_id, "AllocID", FIELD_STRING),
    FIELD(call_options, job_id, "JobID", FIELD_STRING),
    FIELD(call_options, eval_id, "EvalID", FIELD_STRING),
    FIELD(call_options, deployment_id, "DeploymentID", FIELD_STRING),
    FIELD(call_options, node_id, "NodeID", FIELD_STRING),
    FIELD(call_options, session_id, "SessionID", FIELD_STRING),
    FIELD(call_options, prefix, "Prefix", FIELD_STRING),
    FIELD(call_options, filter, "Filter", FIELD_STRING),
    FIELD(call_options, next_token, "NextToken", FIELD_STRING),
    FIELD(call_options, per_page, "PerPage", FIELD_INT),
    FIELD(call_options, is_reverse, "Reverse", FIELD_BOOL),
    FIELD(call_options, wants_whole_list, "WholeList", FIELD_BOOL),
    FIELD(call_options, min_index, "MinQueryIndex", FIELD_INT),
    FIELD(call_options, max_wait_ns, "MaxQueryTime", FIELD_INT),
    FIELD(call_options, allows_stale, "AllowStale", FIELD_BOOL),
    FIELD(call_options, fields, "Fields", FIELD_RECORD, .type = &list_fields_type),
    FIELD(call_options, wants_related, "IncludeRelated", FIELD_BOOL),
    FIELD(call_options, wants_global_only, "GlobalOnly", FIELD_BOOL),
    FIELD(call_options, hops, "Hops", FIELD_INT),
    FIELD(call_options, expects_node, "ExpectsNode", FIELD_BOOL),
};
const struct record_type call_options_type = RECORD_TYPE(call_options, options_fields);

static const struct field target_fields[] = {
    FIELD(target, namespace, "Namespace", FIELD_STRING),
    FIELD(target, job_id, "JobID", FIELD_STRING),
    FIELD(target, alloc_id, "AllocID", FIELD_STRING),
    FIELD(target, task, "Task", FIELD_STRING),
    FIELD(target, node_id, "NodeID", FIELD_STRING),
    FIELD(target, alloc_name, "AllocName", FIELD_STRING),
    FIELD(target, node_name, "NodeName", FIELD_STRING),
    FIELD(target, reaches_host, "ReachesHost", FIELD_BOOL),
    FIELD(target, is_in_nomad, "InNomad", FIELD_BOOL),
    FIELD(target, is_isolated, "Isolated", FIELD_BOOL),
    FIELD(target, has_own_network, "OwnNetwork", FIELD_BOOL),
    FIELD(target, ports, "Ports", FIELD_STRINGS),
    FIELD(target, session_id, "SessionID", FIELD_STRING),
    FIELD(target, command, "Command", FIELD_STRINGS),
};
const struct record_type target_type = RECORD_TYPE(target, target_fields);

void operation_cancel(struct operation *operation) {
    callback_fn *cancel = TAKE(operation->cancel);
    if (cancel)
        cancel(operation->ctx);
}

void call_answer(struct call *call, struct answer answer) {
    call->pending.cancel = NULL;
    call->ops->answer(call, &answer);
}

void call_start_over(struct call *call) {
    call->pending.cancel = NULL;
    call->ops->restart(call);
}

void call_fail(struct call *call, const struct error *err) {
    call_answer(call, (struct answer){.err = err});
}

void call_refuse(struct call *call, enum error_code code, const char *format, ...) {
    struct error err;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = xvasprintf(format, args);
    va_end(args);
    error_set(&err, code, "%s", message);
    call_fail(call, &err);
}

uint64_t call_wait_ms(const struct call *call) {
    int64_t asked_ns = call->options->max_wait_ns;
    return asked_ns <= 0 ? MAX_WAIT_MS : (uint64_t)MIN(asked_ns / MILLISECOND_NS, MAX_WAIT_MS);
}

bool call_allows(const struct call *call, enum capability capability, const char *name) {
    return acl_allows(call->rights.acl, capability, name);
}

int error_denied(struct error *err) {
    return error_set(err, ERR_DENIED, "Permission denied");
}
