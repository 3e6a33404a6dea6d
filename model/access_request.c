#include "model/access_request.h"

#include "base/clock.h"

const char *const access_request_state_names[] = {"pending", "approved", "denied",
                                                  "revoked", "expired",  NULL};

static const struct field step_fields[] = {
    FIELD(access_step, state, "State", FIELD_ENUM, .names = access_request_state_names),
    FIELD(access_step, time_ns, "Time", FIELD_TIME),
    FIELD(access_step, duration_ns, "Duration", FIELD_DURATION),
    FIELD(access_step, server_id, "ServerID", FIELD_STRING),
    FIELD(access_step, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(access_step, token_name, "TokenName", FIELD_STRING),
    FIELD(access_step, person, "Person", FIELD_STRING),
    FIELD(access_step, person_name, "PersonName", FIELD_STRING),
    FIELD(access_step, source, "Source", FIELD_STRING),
    FIELD(access_step, comment, "Comment", FIELD_STRING),
};
const struct record_type access_step_type = RECORD_TYPE(access_step, step_fields);

static const struct field request_fields[] = {
    FIELD(access_request, id, "ID", FIELD_STRING),
    FIELD(access_request, region, "Region", FIELD_STRING),
    FIELD(access_request, namespace, "Namespace", FIELD_STRING),
    FIELD(access_request, job_id, "JobID", FIELD_STRING),
    FIELD(access_request, person, "Person", FIELD_STRING),
    FIELD(access_request, person_name, "PersonName", FIELD_STRING),
    FIELD(access_request, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(access_request, reason, "Reason", FIELD_STRING),
    FIELD(access_request, duration_ns, "Duration", FIELD_DURATION),
    FIELD(access_request, state, "State", FIELD_ENUM, .names = access_request_state_names),
    FIELD(access_request, create_time_ns, "CreateTime", FIELD_TIME),
    FIELD(access_request, expiration_time_ns, "ExpirationTime", FIELD_TIME),
    FIELD(access_request, steps, "Steps", FIELD_RECORDS, .type = &access_step_type),
    STAMP_FIELDS(access_request),
};
const struct record_type access_request_type = RECORD_TYPE(access_request, request_fields);

int64_t access_request_deadline_ns(const struct access_request *request, int64_t max_duration_ns) {
    return request->state == REQUEST_PENDING ? request->create_time_ns + max_duration_ns
                                             : request->expiration_time_ns;
}

void access_request_add_step(struct access_request *request, const struct access_step *step) {
    request->state = step->state;
    request->duration_ns = step->duration_ns;
    if (step->state == REQUEST_PENDING)
        request->create_time_ns = step->time_ns;
    if (step->state == REQUEST_APPROVED)
        request->expiration_time_ns = step->time_ns + step->duration_ns;
    vec_push(&request->steps, record_copy(&access_step_type, step));
}

const struct access_step *access_request_step(const struct access_request *request,
                                              enum access_request_state state) {
    VEC_EACH (const struct access_step, step, &request->steps)
        if (step->state == state)
            return step;
    return NULL;
}

/* Whoever makes a token chooses its name, which therefore must not pass for a person's. */
char *access_step_author(const struct access_step *step) {
    if (!step || !*step->accessor_id)
        return xstrdup("");
    if (*step->person_name)
        return xstrdup(step->person_name);
    return xasprintf("token %s", *step->token_name ? step->token_name : step->accessor_id);
}

json_t *access_request_render(const struct access_request *request) {
    const struct access_step *decision = access_request_step(request, REQUEST_APPROVED)
                                             ?: access_request_step(request, REQUEST_DENIED);
    const struct access_step *revocation = access_request_step(request, REQUEST_REVOKED);
    AUTO_FREE char *decided_by = access_step_author(decision);
    AUTO_FREE char *decided_at = decision ? time_format(decision->time_ns) : NULL;
    AUTO_FREE char *revoked_by = access_step_author(revocation);
    json_t *json = record_encode(&access_request_type, request);
    json_object_del(json, "Steps");
    json_set_text(json, "DecidedBy", decided_by);
    json_object_set_new(json, "DecisionTime", decided_at ? json_string(decided_at) : json_null());
    json_set_text(json, "Comment", decision ? decision->comment : "");
    json_set_text(json, "RevokedBy", revoked_by);
    json_set_text(json, "RevokeComment", revocation ? revocation->comment : "");
    return json;
}
