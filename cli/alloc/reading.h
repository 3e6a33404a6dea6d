/* What the commands that read an allocation's logs and files share. */
#pragma once

#include "cli/core/request.h"

#define TAIL_FLAGS                                                                                 \
    {"tail", FLAG_BOOL, NULL, "Start at the last 10 lines."},                                      \
        {"n", FLAG_STRING, "LINES", "Start so many lines before the end."}, {                      \
        "c", FLAG_STRING, "BYTES", "Start so many bytes before the end."                           \
    }

/* The job's newest running allocation, or else its newest. `group` and `task` may be empty. */
MUST_USE json_t *find_alloc_of_job(const struct api *api, const char *name, const char *group,
                                   const char *task, struct error *err);
/* NULL with an error unless the allocation has just one. */
const char *only_task(const json_t *alloc, struct error *err);

/* Where bytes go as they arrive. `take` returns 0 to go on, and otherwise an exit status or -1. */
struct sink {
    int (*take)(void *ctx, struct span data, struct error *err);
    void *ctx;
};

extern const struct sink stdout_sink;

/* Blocks until the body has ended. Returns 0, what the sink stopped with, or -1. `path` is escaped
 * already, and `noun` names the body in an error. */
MUST_USE int fetch_body(const struct api *api, const char *path, const char *noun, struct sink sink,
                        struct error *err);

/* How far before the end to start. At least one is -1. */
struct tail {
    int64_t lines, bytes;
};

MUST_USE int tail_from_flags(const struct invocation *invocation, struct tail *tail,
                             struct error *err);

/* Gives the sink the last `bytes` of something. */
typedef int tail_fn(const void *ctx, int64_t bytes, struct sink sink, struct error *err);

MUST_USE int fetch_last_lines(tail_fn *fetch_tail, const void *ctx, int64_t count,
                              struct buf *lines, struct error *err);
