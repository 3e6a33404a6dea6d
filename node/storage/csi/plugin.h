/* A task that is a CSI plugin: what it is given, and its entry in the node's description. */
#pragma once

#include "node/storage/csi/csi.h"
#include "node/storage/csi/prober.h"
#include "node/task/driver/driver.h"

struct csi_task {
    struct csi *csi;
    const struct csi_plugin *spec;
    const struct placement *placement;
    char *socket_dir;
    char *folder; /* of its volumes, beneath the root */
    bool is_listed;
    struct prober prober; /* has its description and its connection */
    callback_fn *on_overdue;
    void *ctx;
};

/* Adds the plugin to the node's description, as unhealthy. Borrows `placement`. `on_overdue` says
 * that a run has not become healthy within its health_timeout. */
struct csi_task *csi_task_open(struct csi *csi, const struct placement *placement,
                               callback_fn *on_overdue, void *ctx);
/* `remove_folder` also removes the folder of the socket. Takes NULL. */
void csi_task_close(struct csi_task *plugin, bool remove_folder);

/* Before each run. Blocks, and may be called on another thread. `user_name` is NULL for a user that
 * the host does not know. */
MUST_USE int csi_task_make_folders(const struct csi_task *plugin, const char *user_name,
                                   struct error *err);
/* Adds CSI_ENDPOINT and the plugin's own mounts, or says why it cannot run here. */
MUST_USE int csi_task_plan(const struct csi_task *plugin, const struct driver *driver,
                           struct string_map *variables, struct vec *mounts, struct error *err);

/* A healthy instance, valid until the caller returns to the loop; else ERR_UNAVAILABLE. For a node
 * plugin, a `folder` that is not NULL names what it must be able to see. */
MUST_USE const struct csi_task *csi_find_controller(const struct csi *csi, const char *plugin_id,
                                                    struct error *err);
MUST_USE const struct csi_task *csi_find_node_plugin(const struct csi *csi, const char *plugin_id,
                                                     const char *folder, struct error *err);
/* `path`, which is relative to `folder`, as the plugin sees it. To free. */
char *csi_task_path(const struct csi_task *plugin, const char *folder, const char *path);
