/* Copies one of a task's outputs to numbered files, and removes the oldest. */
#pragma once

#include "base/error.h"
#include "base/loop.h"

#define LOG_FILE_BYTES (10 * MIB)
#define LOG_FILE_COUNT 10

struct task_log {
    char *stem; /* the path of a file, up to its number */
    int64_t number;
    size_t size;
    int pipe, file;
    struct watch watch;
};

/* Continues after the files of earlier runs. Returns the descriptor that the task writes to. */
MUST_USE int task_log_open(struct task_log *log, const char *prefix, const char *stream,
                           struct error *err);
/* Saves what is left in the pipe. Takes a zeroed log. */
void task_log_close(struct task_log *log);
