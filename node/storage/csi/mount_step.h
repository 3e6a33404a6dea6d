/* The steps of one mount, as calls to a node plugin. */
#pragma once

#include "node/storage/csi/mount_record.h"
#include "node/storage/csi/plugin.h"

/* The steps of a mount and then of a release, each in order. */
enum step {
    STEP_SAVE,
    STEP_STAGE,
    STEP_PUBLISH,
    STEP_PUBLISHED,
    STEP_UNPUBLISH,
    STEP_UNSTAGE,
    STEP_REMOVE,
    STEP_RELEASED,
};

struct mount_plan {
    struct mount_record *record;
    /* Both are NULL until an allocation requests the mount, and are never saved. */
    struct csi_volume *volume;
    struct csi_claim *claim;
    struct strings sensitive;
};

/* Both are only for the four steps that call a plugin. `mount` must live until `done`. */
struct csi_request *mount_step_send(const struct mount_plan *mount, enum step step,
                                    const struct csi_task *plugin, csi_done_fn *done, void *ctx);
const char *mount_step_name(enum step step);
