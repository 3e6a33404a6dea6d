/* Fetches one artifact, in a process that `ps` shows as "orch artifact" (installer.h). */
#pragma once

#include "model/job/artifact.h"

#define DOWNLOAD_COMMAND "artifact"

/* The process's standard input, in JSON. */
struct download_order {
    struct artifact *artifact; /* with its references replaced */
    char *root;                /* the allocation's folder */
    char *destination;         /* below it, as task_path_resolve returns it */
    char *scratch_dir;         /* closed to tasks */
    char *owner;               /* of the files; empty for the agent's user */
    int64_t agent_pid;
};

DECLARE_RECORD(download_order)

/* The processes have ended, and the download is freed. `err` is NULL after a success. */
typedef void downloaded_fn(void *ctx, const struct error *err);

MUST_USE struct download *download_start(const struct download_order *order, downloaded_fn *done,
                                         void *ctx, struct error *err);
/* Makes it end soon. `done` is still called. */
void download_interrupt(struct download *download);
