/* Stages and publishes CSI volumes for allocations, and undoes that once an allocation has finished
 * or is unknown, which needs no server. Each volume has one operation at a time, releases first.
 * What fails is tried again, but for a mount that its plugin refuses for good. */
#pragma once

#include "node/storage/csi/csi.h"

/* For csi_init and csi_deinit. */
MUST_USE int mounter_load(struct csi *csi, struct error *err);
void mounter_clear(struct csi *csi);

/* How a try has ended. Another follows an error if csi_error_may_pass. */
typedef void mount_tried_fn(void *ctx, const char *volume_id, const struct error *err);
/* Copies its arguments, which replace those of an earlier call. Does nothing once published. */
MUST_USE int mounter_want(struct csi *csi, const struct csi_volume *volume,
                          const struct csi_claim *claim, mount_tried_fn *tried, void *ctx,
                          struct error *err);
/* The host's path of the volume, to free; NULL unless this agent has had it published. */
char *mounter_path(const struct csi *csi, const struct alloc *alloc, const char *volume_id);
/* Hurries the release of a claim whose allocation is not live, and tells how the next try ends.
 * False if the node holds nothing for it. */
bool mounter_await_release(struct csi *csi, const struct csi_claim *claim, mount_tried_fn *tried,
                           void *ctx);
/* Ends the calls to `ctx`, and the tries at what it wanted. One under way runs to its end. */
void mounter_forget(struct csi *csi, const void *ctx);

/* An allocation has finished. */
void mounter_wake(struct csi *csi);
/* The plugin has become healthy. */
void mounter_retry(struct csi *csi, const char *plugin_id);
