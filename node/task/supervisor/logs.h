/* Copies one of a task's outputs to numbered files, and removes the oldest.
 *
 * The task must not stall on its logs, so what the disk refuses is dropped. A line in the log marks
 * each end of such a gap, and room for both lines is kept reserved past the end of the file. */
#pragma once

#include <sys/types.h>

#include "base/loop.h"
#include "node/task/supervisor/protocol.h"

struct task_log {
    char *stem; /* the path of a file, up to its number */
    int64_t number, max_files;
    size_t size, max_size;
    size_t reserved; /* the size up to which the file can grow on a full disk */
    int pipe, file;
    struct watch watch;
    uint64_t dropped; /* bytes, in a gap whose end is not marked yet */
    int cause;        /* the errno that began the gap */
    struct timer retry;
};

/* Continues after the files of earlier runs. Returns the descriptor that the task writes to. */
MUST_USE int task_log_open(struct task_log *log, const struct task_launch *launch,
                           const char *stream, const char *fifo, struct error *err);
/* Saves what is left in the pipe. Takes a zeroed log. */
void task_log_close(struct task_log *log);
