/* A line on the terminal of standard error that shows how far a copy is. */
#pragma once

#include "base/memory.h"

/* Starts zeroed. */
struct progress {
    int64_t bytes, began_ns, drawn_ns;
};

/* A copy's on_progress, with a struct progress as `ctx`. */
void progress_advance(void *ctx, const char *name, size_t len, int64_t done, int64_t size);
/* Erases the progress line before a message is printed. Does nothing without a terminal. */
void progress_erase(void);
