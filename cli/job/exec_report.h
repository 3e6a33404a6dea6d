/* What `job exec` prints of one target: whole lines as they come, or one JSON line at its end. */
#pragma once

#include <jansson.h>

#include "home/source.h"

/* Set the first two; zero the rest. */
struct exec_report {
    const json_t *alloc;
    bool is_json;
    struct buf held[2]; /* stdout and stderr */
    bool is_on_terminal[2];
    bool is_truncated;
};

void exec_report_add(struct exec_report *report, enum stream_id stream, struct span data);
/* `failure` is NULL if the command exited with `status`. Releases what it holds. */
void exec_report_finish(struct exec_report *report, int status, const char *failure);
