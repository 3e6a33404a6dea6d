/* What an allocation holds for all its tasks: taken before the first starts, and given back after
 * the last has ended. Each kind is a row of hooks, prepared in order and released in reverse. Both
 * are idempotent, because an agent that recovers an unfinished allocation does them again. */
#pragma once

#include "base/loop.h"
#include "model/alloc.h"

enum preparation_stage {
    PREPARATION_PENDING,
    PREPARATION_READY,
    PREPARATION_FAILED, /* see `err` */
    PREPARATION_RELEASED,
};

struct preparation {
    /* Set by the owner, on a zeroed record. */
    const struct alloc *alloc;
    const struct group *group;
    const char *state_dir;
    callback_fn *wake; /* a hook has ended: prepare or release again */
    void (*report_progress)(void *ctx, const char *message); /* why a hook is delayed */
    void *ctx;
    struct volumes *volumes;
    struct csi *csi;

    enum preparation_stage stage;
    bool busy; /* a hook is running, so the record must not be freed */
    struct error err;
    size_t prepared, released; /* how many hooks */

    char *network; /* the namespace's path; NULL for the host's */
};

/* Each runs hooks until one has to wait. `state_dir` must exist. */
void preparation_prepare(struct preparation *preparation);
void preparation_release(struct preparation *preparation);
/* Gives up a hook that could wait without end. Preparing again would repeat it. */
void preparation_interrupt(struct preparation *preparation);
void preparation_deinit(struct preparation *preparation);

struct preparation_hooks {
    bool (*applies)(const struct preparation *preparation);
    /* Both end with preparation_hook_done, at once or later. A release may follow a prepare that
     * failed or never ran, and is NULL if there is nothing to give back. */
    void (*prepare)(struct preparation *preparation);
    void (*release)(struct preparation *preparation);
    /* Optional: ends a prepare at once, without preparation_hook_done. */
    void (*abandon)(struct preparation *preparation);
};

void preparation_hook_done(struct preparation *preparation, const struct error *err);

extern const struct preparation_hooks network_hooks, volume_hooks, csi_hooks;
