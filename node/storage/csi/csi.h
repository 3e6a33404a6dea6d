/* What the CSI modules of a node share. The runner owns it. Under client/csi it has:
 *
 *   plugins/<alloc>/csi.sock
 *   <type>/<plugin>/staging/<namespace>/<volume>/<usage>
 *   <type>/<plugin>/per-alloc/<alloc>/<volume>/<usage>
 *   mounts/<alloc>.<volume>.json
 */
#pragma once

#include "base/tree.h"
#include "node/storage/volumes/volumes.h"
#include "rpc/peer.h"

struct csi {
    /* Set by the owner, on a zeroed record. */
    struct node *node;
    alloc_is_live_fn *is_live;
    callback_fn *on_node_change;
    void *ctx;

    char *root;
    struct vec plugins;        /* of csi_task, oldest first */
    struct tree volumes;       /* the volumes that have mounts, by "<namespace>/<ID>" */
    struct vec claim_watchers; /* allocations that wait for their volumes */
    struct rpc_peer *server;   /* NULL without a link */
    struct deferred report, reconcile;
};

/* Blocks. Loads the mounts that an earlier agent left; releasing them begins on the loop. */
MUST_USE int csi_init(struct csi *csi, const char *data_dir, struct error *err);
/* Once every allocation is gone. Calls to plugins are dropped: the next agent repeats them. */
void csi_deinit(struct csi *csi);

/* The ID of a plugin or volume, or a namespace, as the name of a folder. To free. */
char *csi_folder_name(const char *id);
