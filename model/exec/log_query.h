/* Which part of a task's log a caller wants, under Nomad's names. */
#pragma once

#include "base/record.h"

struct log_query {
    char *alloc_id, *task;
    char *type; /* "stdout" or "stderr" */
    /* Where `offset` counts from: "start", "end", or, to resume, the "file" with `file_number`. */
    char *origin;
    int64_t offset, file_number;
    bool follow;
    bool until_dead; /* ends following once the task will not run again */
};

DECLARE_RECORD(log_query)

/* Decodes and checks a call's arguments. */
MUST_USE struct log_query *log_query_read(const json_t *args, struct error *err);
MUST_USE int log_query_validate(const struct log_query *query, struct error *err);
