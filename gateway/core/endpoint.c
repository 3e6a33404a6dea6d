#include "gateway/core/endpoint.h"

#include "base/text.h"

const struct endpoint *endpoint_named(const struct server *server, const char *method) {
    VEC_EACH (const struct endpoint, row, &server->endpoints)
        if (text_equal(row->method, method))
            return row;
    return NULL;
}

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

char *call_prefix(const struct call *call, const struct table *table) {
    return xasprintf("%s/%s", table->name, call->options->prefix);
}

void stamp_result(struct call *call, json_t *result, int64_t revision) {
    if (!json_int_at(result, "CreateIndex"))
        json_object_set_new(result, "CreateIndex", json_integer(revision));
    json_object_set_new(result, "ModifyIndex", json_integer(revision));
}
