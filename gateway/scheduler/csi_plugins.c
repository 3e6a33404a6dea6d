#include "gateway/scheduler/csi_plugins.h"

#include "base/text.h"

#define INDEX "node-by-csi-plugin/"

static bool counts(struct view *view, struct csi_site site, const char *plugin_id,
                   enum csi_role role) {
    const struct csi_instance *instance = site.instance;
    bool is_controller = role == CSI_ROLE_CONTROLLER;
    if (!text_equal(instance->plugin_id, plugin_id) ||
        !(is_controller ? instance->is_controller : instance->is_node))
        return false;
    const struct alloc *alloc = view_alloc(view, instance->alloc_id);
    if (!alloc || alloc_is_finished(alloc) || !text_equal(alloc->node_id, site.node->id))
        return false;
    const struct job *job = view_job_of(view, alloc);
    const struct group *group = job ? job_group(job, alloc->group) : NULL;
    for (size_t i = 0; group && i < group->tasks.count; i++) {
        const struct csi_plugin *plugin = ((const struct task *)group->tasks.items[i])->csi_plugin;
        if (plugin && text_equal(plugin->id, plugin_id) &&
            plugin->kind != (is_controller ? CSI_NODE : CSI_CONTROLLER))
            return true;
    }
    return false;
}

struct csi_sites csi_sites_of(struct view *view, const char *plugin_id, enum csi_role role) {
    struct csi_sites sites = {0};
    AUTO_FREE char *prefix = xasprintf(INDEX "%s/", plugin_id);
    VIEW_EACH (struct node, node, view, prefix)
        VEC_EACH (const struct csi_instance, instance, &node->csi_instances) {
            struct csi_site site = {node, instance};
            if (!counts(view, site, plugin_id, role))
                continue;
            sites.items = xreallocarray(sites.items, sites.count + 1, sizeof(site));
            sites.items[sites.count++] = site;
        }
    return sites;
}

void csi_sites_clear(struct csi_sites *sites) {
    free(sites->items);
    *sites = (struct csi_sites){0};
}

static bool is_healthy(struct csi_site site) {
    return site.node->status == NODE_READY && site.instance->healthy;
}

char *csi_site_obstacle(struct csi_site site) {
    if (is_healthy(site))
        return NULL;
    return site.node->status == NODE_READY
               ? xasprintf("the plugin is not healthy: %s", site.instance->description)
               : xstrdup("the node is down");
}

size_t csi_sites_healthy(const struct csi_sites *sites) {
    size_t count = 0;
    for (size_t i = 0; i < sites->count; i++)
        count += is_healthy(sites->items[i]);
    return count;
}

static const struct csi_instance *healthy_on(struct view *view, const struct node *node,
                                             const char *plugin_id, enum csi_role role) {
    VEC_EACH (const struct csi_instance, instance, &node->csi_instances) {
        struct csi_site site = {node, instance};
        if (is_healthy(site) && counts(view, site, plugin_id, role))
            return instance;
    }
    return NULL;
}

/* Stops at the first healthy controller, since the scheduler asks once for each node that it
 * considers. */
const struct csi_instance *csi_controller(struct view *view, const char *plugin_id) {
    AUTO_FREE char *prefix = xasprintf(INDEX "%s/", plugin_id);
    VIEW_EACH (struct node, node, view, prefix) {
        const struct csi_instance *found = healthy_on(view, node, plugin_id, CSI_ROLE_CONTROLLER);
        if (found)
            return found;
    }
    return NULL;
}

const struct csi_instance *csi_node_plugin(struct view *view, const struct node *node,
                                           const char *plugin_id) {
    return healthy_on(view, node, plugin_id, CSI_ROLE_NODE);
}

const struct csi_instance *csi_plugin_find(struct view *view, const char *plugin_id,
                                           struct error *err) {
    const struct csi_instance *found = NULL;
    for (enum csi_role role = CSI_ROLE_CONTROLLER; role <= CSI_ROLE_NODE; role++) {
        CLEANUP(csi_sites_clear) struct csi_sites sites = csi_sites_of(view, plugin_id, role);
        for (size_t i = 0; i < sites.count; i++) {
            if (is_healthy(sites.items[i]))
                return sites.items[i].instance;
            found = sites.items[i].instance;
        }
    }
    if (!*plugin_id)
        error_set(err, ERR_INVALID, "missing plugin ID");
    else if (!found)
        error_set(err, ERR_NOT_FOUND, "no CSI plugin named: %s could be found", plugin_id);
    return found;
}

void csi_plugin_ids(struct view *view, const char *prefix, struct strings *ids) {
    AUTO_FREE char *keys = xasprintf(INDEX "%s", prefix);
    struct error ignored;
    struct view_cursor cursor;
    AUTO_FREE char *last = xstrdup("");
    for (const void *node = view_first(view, &cursor, keys, ""); node; node = view_next(&cursor)) {
        const char *rest = cursor.node->key + strlen(INDEX);
        AUTO_FREE char *id = xstrndup(rest, strcspn(rest, "/"));
        if (!text_equal(id, last) && csi_plugin_find(view, id, &ignored))
            strings_add(ids, id);
        text_replace(&last, id);
    }
}
