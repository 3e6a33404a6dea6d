#include "gateway/backend/orch/requests.h"

#include "base/text.h"

static const struct field name_fields[] = {
    FIELD(name_request, name, "Name", FIELD_STRING),
};
const struct record_type name_request_type = RECORD_TYPE(name_request, name_fields);

static const struct field definition_fields[] = {
    FIELD(definition_request, name, "Name", FIELD_STRING),
    FIELD(definition_request, definition, "Definition", FIELD_JSON),
};
const struct record_type definition_request_type =
    RECORD_TYPE(definition_request, definition_fields);

const char *requested_name(const struct call *call) {
    return ((const struct name_request *)call->request)->name;
}

void *decode_body(const struct record_type *type, const json_t *body, const char *key,
                  struct error *err) {
    void *record = record_decode(type, body, err);
    if (!record)
        error_wrap(err, "%s", key);
    return record;
}

int settle_name(char **name, const char *routed, const char *key, struct error *err) {
    if (!*routed)
        return 0;
    if (**name && !text_equal(*name, routed))
        return error_set(err, ERR_INVALID, "%s does not match request path", key);
    text_replace(name, routed);
    return 0;
}

void evaluation_written(struct call *call, json_t *result, int64_t revision) {
    if (!json_int_at(result, "JobModifyIndex"))
        json_object_set_new(result, "JobModifyIndex", json_integer(revision));
    json_object_set_new(result, "EvalCreateIndex", json_integer(revision));
    json_object_set_new(result, "Index", json_integer(revision));
}
