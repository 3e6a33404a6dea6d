#include "gateway/core/handler.h"

#include "base/text.h"

json_t *deny(struct error *err) {
    error_denied(err);
    return NULL;
}

json_t *refuse(struct error *err, enum error_code code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = xvasprintf(format, args);
    va_end(args);
    error_set(err, code, "%s", message);
    return NULL;
}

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

bool call_allows(const struct call *call, enum capability capability, const char *name) {
    return acl_allows(call->rights.acl, capability, name);
}

char *call_prefix(const struct call *call, const struct table *table) {
    return xasprintf("%s/%s", table->name, call_text(call, "Prefix"));
}

const char *alloc_namespace(const void *record) {
    return ((const struct alloc *)record)->namespace;
}

const char *evaluation_namespace(const void *record) {
    return ((const struct evaluation *)record)->namespace;
}
