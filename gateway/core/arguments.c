#include "gateway/core/arguments.h"

#include "base/text.h"

const char *call_text(const struct call *call, const char *key) {
    return json_text_at(call->args, key);
}

void *call_record(const struct call *call, const char *key, const struct record_type *type,
                  struct error *err) {
    void *record = record_decode(type, json_object_get(call->args, key), err);
    if (!record)
        error_wrap(err, "%s", key);
    return record;
}

int call_settle_name(const struct call *call, const char *key, char **name, struct error *err) {
    const char *routed = call_text(call, key);
    if (!*routed)
        return 0;
    if (**name && !text_equal(*name, routed))
        return error_set(err, ERR_INVALID, "%s does not match request path", key);
    text_replace(name, routed);
    return 0;
}

const char *alloc_namespace(const void *record) {
    return ((const struct alloc *)record)->namespace;
}

const char *evaluation_namespace(const void *record) {
    return ((const struct evaluation *)record)->namespace;
}
