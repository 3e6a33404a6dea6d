/* The process that packs or unpacks on this side, so that a slow disk never holds up the loop. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct worker {
    pid_t pid;
    /* carries the archive from a packer or to an unpacker; closing it stops the worker */
    int pipe;
    int answer; /* a pipe for worker_answer */
    bool is_stream, is_packer;
};

enum worker_outcome {
    WORKER_DONE,
    WORKER_FAILED,     /* the worker has printed the cause */
    WORKER_INCOMPLETE, /* the worker skipped something, and has printed what */
    WORKER_CUT_OFF,    /* the other end of the archive went away */
    WORKER_KILLED,
};

/* Packs `path`; or with a `top_name`, unpacks the entry of that name there. The path "-" is a tar
 * stream on standard input or output. */
MUST_USE int worker_start(struct worker *worker, const char *path, const char *top_name,
                          struct error *err);
/* Answers the one question that the worker may wait for: a packer's, whether the task reads sparse
 * entries, or an unpacker's, whether the task has succeeded. Only the first answer counts. */
void worker_answer(struct worker *worker, bool is_yes);
/* Closes the pipe, and waits. After a signal, it does not wait for a stream's reader. */
enum worker_outcome worker_finish(struct worker *worker, bool has_task_succeeded,
                                  bool was_signalled);
