#include "base/format.h"
#include "store/view_private.h"

char *table_key(const struct table *table, const void *record) {
    AUTO_FREE char *parts = table->key(record);
    return xasprintf("%s/%s", table->name, parts);
}

char *table_encode(const struct table *table, const void *record, struct error *err) {
    json_t *fields = record_encode(table->type, record);
    json_object_del(fields, "CreateIndex"); /* the store knows both */
    json_object_del(fields, "ModifyIndex");
    json_auto_t *json = json_pack("{si so}", "Format", RECORD_FORMAT, "Record", fields);
    AUTO_FREE char *value = json_dumps(json, JSON_COMPACT);
    if (!value) {
        error_set(err, ERR_INVALID, "the %s holds text that is not UTF-8", table->name);
        return NULL;
    }
    /* JSON can be written that is nested too deeply to read, and would stop the next start. */
    void *read_back = table_decode(table, value, err);
    if (!read_back) {
        error_wrap(err, "the %s cannot be stored", table->name);
        return NULL;
    }
    record_free(table->type, read_back);
    return TAKE(value);
}

void *table_decode(const struct table *table, const char *value, struct error *err) {
    json_error_t problem;
    json_auto_t *json = json_loads(value, JSON_ALLOW_NUL, &problem);
    if (!json) /* not its message, which quotes the record */
        error_set(err, ERR_INVALID, "%s",
                  json_error_code(&problem) == json_error_stack_overflow ? "nested too deeply"
                                                                         : "not valid JSON");
    else if (format_check(json_int_at(json, "Format"), RECORD_FORMAT, err) == 0)
        return record_decode(table->type, json_object_get(json, "Record"), err);
    return NULL;
}
