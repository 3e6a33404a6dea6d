/* Stages and publishes CSI volumes for allocations, and undoes that once an allocation has finished
 * or is unknown, which needs no server. Each volume has one operation at a time, releases first.
 * What fails is tried again, but for a mount that its plugin refuses for good. */
#pragma once

#include "node/storage/csi/csi.h"

/* For csi_init and csi_deinit. */
MUST_USE int mounter_load(struct csi *csi, struct error *err);
void mounter_clear(struct csi *csi);

/* The result of one attempt. After an error, another attempt follows if csi_error_may_pass. */
typedef void mount_result_fn(void *ctx, const char *volume_id, const struct error *err);
/* Copies its arguments, which replace those of an earlier call. Does nothing once published. */
MUST_USE int mounter_request_mount(struct csi *csi, const struct csi_volume *volume,
                                   const struct csi_claim *claim, mount_result_fn *on_result,
                                   void *ctx, struct error *err);
/* The volume's path on the host, to free; NULL unless this agent has published it. */
char *mounter_path(const struct csi *csi, const struct alloc *alloc, const char *volume_id);
/* Retries now the release of a claim whose allocation is not live, and reports the result of that
 * attempt. Returns false if the node has no mount for the claim. */
bool mounter_await_release(struct csi *csi, const struct csi_claim *claim,
                           mount_result_fn *on_result, void *ctx);
/* Cancels the callbacks to `ctx`, and further attempts at the mounts that it requested. An attempt
 * under way runs to its end. */
void mounter_cancel(struct csi *csi, const void *ctx);

/* An allocation has finished. */
void mounter_wake(struct csi *csi);
/* The plugin has become healthy. */
void mounter_retry(struct csi *csi, const char *plugin_id);
