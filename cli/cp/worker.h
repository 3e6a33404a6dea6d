/* The process that packs or unpacks on this side, so that a slow disk never holds up the loop. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct worker {
    pid_t pid;
    /* carries the archive from a packer or to an unpacker; closing it stops the worker */
    int pipe;
    int success_event; /* an eventfd, set before the pipe is closed if the task's side has succeeded
                        */
};

enum worker_outcome {
    WORKER_DONE,
    WORKER_FAILED,     /* the worker has printed the cause */
    WORKER_INCOMPLETE, /* the worker skipped something, and has printed what */
    WORKER_CUT_OFF,    /* the other end of the archive went away */
    WORKER_KILLED,
};

/* Packs `path`; or with a `top_name`, unpacks the entry of that name there. */
MUST_USE int worker_start(struct worker *worker, const char *path, const char *top_name,
                          struct error *err);
/* Closes the pipe, and waits. */
enum worker_outcome worker_finish(struct worker *worker, bool has_task_succeeded);
