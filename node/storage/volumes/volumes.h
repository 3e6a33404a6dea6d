/* A node's host volumes: those of its settings, and the dynamic ones that servers ask for.
 * Operations on one volume run in the order they came, and those on others beside them. */
#pragma once

#include "base/loop.h"
#include "model/alloc.h"
#include "model/node.h"
#include "model/volume/host_volume.h"
#include "node/task/node_config.h"

typedef bool alloc_is_live_fn(void *ctx, const char *alloc_id);

/* Blocks. Adds the static volumes and the plugins' attributes to `node`, which it borrows, and
 * loads the dynamic ones. Restoring them begins on the loop. */
MUST_USE struct volumes *volumes_open(const struct node_config *config, struct node *node,
                                      alloc_is_live_fn *is_live, void *ctx, struct error *err);
/* Kills the plugins at work, ends every operation and wait, and then calls `done`. */
void volumes_stop(struct volumes *volumes, callback_fn *done, void *ctx);
/* After stopping, or before returning to the loop from opening. Takes NULL. */
void volumes_free(struct volumes *volumes);

/* Calls `done` once every volume's plugin has run after the agent's start. It is always called,
 * later, even if the agent stops first; `ctx` must live until then. */
void volumes_when_restored(struct volumes *volumes, callback_fn *done, void *ctx);

/* Only after volumes_when_restored. Returns the path of the volume named `source`, with links
 * resolved, to free. Needs no server. ERR_NOT_FOUND if the allocation's namespace has no such
 * volume here; other errors say why it cannot be used. The volume cannot be deleted until the
 * allocation has finished. */
MUST_USE char *volumes_acquire(struct volumes *volumes, const struct alloc *alloc,
                               const char *source, bool *read_only, struct error *err);

/* `volume` is NULL after a delete or an error. */
typedef void volume_done_fn(void *ctx, const struct host_volume *volume, const struct error *err);

/* Copies `volume`. Idempotent. Unless it fails, `done` is always called, later. With
 * `replaces_namesake`, it takes the name of an older volume, which a user has deleted by force. */
MUST_USE int volumes_submit(struct volumes *volumes, enum volume_verb verb,
                            const struct host_volume *volume, bool replaces_namesake,
                            volume_done_fn *done, void *ctx, struct error *err);
