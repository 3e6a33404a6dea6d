/* Copies one of a task's outputs to numbered files, and removes the oldest. */
#pragma once

#include "base/loop.h"
#include "node/supervisor/protocol.h"

struct task_log {
    char *stem; /* the path of a file, up to its number */
    int64_t number, max_files;
    size_t size, max_size;
    int pipe, file;
    struct watch watch;
};

/* Continues after the files of earlier runs. Returns the descriptor that the task writes to. */
MUST_USE int task_log_open(struct task_log *log, const struct task_launch *launch,
                           const char *stream, const char *fifo, struct error *err);
/* Saves what is left in the pipe. Takes a zeroed log. */
void task_log_close(struct task_log *log);
