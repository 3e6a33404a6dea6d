/* CSI plugins, which exist only as the instances that nodes report. An instance is told volumes'
 * secrets, so a report counts only if the node has an unfinished allocation whose job runs that
 * plugin. */
#pragma once

#include "store/tables.h"

enum csi_role {
    CSI_ROLE_CONTROLLER,
    CSI_ROLE_NODE,
};

struct csi_site {
    const struct node *node;
    const struct csi_instance *instance;
};

/* Borrows from the view. */
struct csi_sites {
    struct csi_site *items;
    size_t count;
};

/* In the order of their nodes' IDs. */
struct csi_sites csi_sites_of(struct view *view, const char *plugin_id, enum csi_role role);
void csi_sites_clear(struct csi_sites *sites);
/* NULL if the instance can be called, or else why not, to free. */
char *csi_site_obstacle(struct csi_site site);
size_t csi_sites_healthy(const struct csi_sites *sites);

/* Each returns a healthy instance, or NULL. */
const struct csi_instance *csi_controller(struct view *view, const char *plugin_id);
const struct csi_instance *csi_node_plugin(struct view *view, const struct node *node,
                                           const char *plugin_id);
/* Any instance, a healthy one if there is one. NULL, with the error for users, if there is none. */
const struct csi_instance *csi_plugin_find(struct view *view, const char *plugin_id,
                                           struct error *err);
/* Adds the IDs that start with `prefix`, in order. */
void csi_plugin_ids(struct view *view, const char *prefix, struct strings *ids);
