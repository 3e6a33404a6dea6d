#include "model/exec/log_query.h"

#include "base/text.h"

static const struct field log_query_fields[] = {
    FIELD(log_query, alloc_id, "AllocID", FIELD_STRING),
    FIELD(log_query, task, "Task", FIELD_STRING),
    FIELD(log_query, type, "LogType", FIELD_STRING),
    FIELD(log_query, origin, "Origin", FIELD_STRING),
    FIELD(log_query, offset, "Offset", FIELD_INT),
    FIELD(log_query, file_number, "FileNumber", FIELD_INT),
    FIELD(log_query, follow, "Follow", FIELD_BOOL),
    FIELD(log_query, until_dead, "UntilDead", FIELD_BOOL),
};
const struct record_type log_query_type = RECORD_TYPE(log_query, log_query_fields);

int log_query_validate(const struct log_query *query, struct error *err) {
    if (!*query->task)
        return error_set(err, ERR_INVALID, "must provide task name");
    if (!text_equal(query->type, "stdout") && !text_equal(query->type, "stderr"))
        return error_set(err, ERR_INVALID, "must provide log type (stdout/stderr)");
    if (!text_equal(query->origin, "start") && !text_equal(query->origin, "end") &&
        !text_equal(query->origin, "file"))
        return error_set(err, ERR_INVALID, "origin must be start or end");
    return query->offset < 0 ? error_set(err, ERR_INVALID, "offset must not be negative") : 0;
}

struct log_query *log_query_read(const json_t *args, struct error *err) {
    CLEANUP(log_query_freep) struct log_query *query = record_decode(&log_query_type, args, err);
    if (query && !*query->origin)
        text_replace(&query->origin, "start");
    return query && log_query_validate(query, err) == 0 ? TAKE(query) : NULL;
}
