#include "gateway/scheduler/csi_claims.h"

#include "base/text.h"
#include "gateway/scheduler/csi_plugins.h"
#include "model/job/volumes.h"

/* Whether an existing claim rules out the requested one. The first claim sets the volume's modes.
 */
static bool clashes(const struct volume_request *request, const struct csi_claim *claim) {
    const char *mode = request->access_mode;
    if (!text_equal(mode, claim->access_mode) ||
        !text_equal(request->attachment_mode, claim->attachment_mode))
        return true;
    if (text_equal(mode, CSI_SINGLE_WRITER))
        return !request->read_only && !claim->read_only;
    return !text_equal(mode, CSI_MULTI_WRITER) && !text_equal(mode, CSI_MULTI_READER);
}

/* The claims in the store, and those that the write being built adds. */
static void list_claims(const struct plan *plan, const char *prefix, struct vec *claims) {
    VIEW_EACH (struct csi_claim, claim, plan->view, prefix)
        vec_push(claims, (void *)claim);
    TREE_EACH (each, &plan->loads->planned_claims, prefix)
        vec_push(claims, each->value);
}

bool csi_claim_can_be_taken(const struct csi_claim *claim, bool is_last) {
    return (claim->was_published && is_last) || claim->read_only || claim->is_forced ||
           text_equal(claim->access_mode, CSI_MULTI_WRITER);
}

bool csi_claims_confirm(struct plan *plan, const struct alloc *alloc) {
    const struct job *job = view_job_of(plan->view, alloc);
    const struct group *group = job ? job_group(job, alloc->group) : NULL;
    for (size_t i = 0; group && i < group->volumes.count; i++) {
        const struct volume_request *request = group->volumes.items[i];
        if (!volume_request_is_csi(request))
            continue;
        AUTO_FREE char *volume_id = volume_request_source(request, alloc->index);
        AUTO_FREE char *claims = csi_claims_of_volume(alloc->namespace, volume_id);
        const struct csi_claim *claim =
            view_get(plan->view, "%s%s/%s", claims, alloc->node_id, alloc->id);
        if (!claim || claim->is_forced || claim->state == CSI_CLAIM_UNMOUNTED)
            return false;
        txn_depend(plan->txn, &csi_claim_table, claim);
    }
    return true;
}

static char *claims_obstacle(const struct plan *plan, const struct volume_request *request,
                             const struct csi_volume *volume, struct vec *rivals) {
    AUTO_FREE char *prefix = csi_claims_of_volume(volume->namespace, volume->id);
    CLEANUP(vec_clear) struct vec claims = {0};
    list_claims(plan, prefix, &claims);
    VEC_EACH (const struct csi_claim, claim, &claims) {
        if (!clashes(request, claim))
            continue;
        const struct alloc *holder = view_alloc(plan->view, claim->alloc_id);
        if (*claim->error && (!holder || alloc_is_finished(holder)))
            return xasprintf("CSI volume %s has not been released: %s", volume->id, claim->error);
        bool may_return = holder && alloc_may_return(holder);
        bool is_back = may_return && node_is_ready(view_node(plan->view, holder->node_id));
        if (may_return && !is_back && !csi_claim_can_be_taken(claim, true))
            return xasprintf("CSI volume %s has not been released: node %s is down", volume->id,
                             holder->node_name);
        if (!holder || is_back ||
            (alloc_is_live(holder) &&
             (!text_equal(holder->job_id, plan->job_id) || plan_keeps(plan, holder))))
            return xasprintf("CSI volume %s has exhausted its available claims", volume->id);
        vec_push(rivals, (void *)holder);
    }
    return NULL;
}

static bool is_full(const struct plan *plan, const struct node *node,
                    const struct csi_instance *plugin, const struct csi_volume *volume) {
    if (plugin->max_volumes <= 0)
        return false;
    AUTO_FREE char *prefix = csi_claims_on_node(node->id, NULL);
    CLEANUP(vec_clear) struct vec claims = {0};
    CLEANUP(string_map_clear) struct string_map others = {0};
    list_claims(plan, prefix, &claims);
    AUTO_FREE char *own = csi_volume_table.key(volume);
    VEC_EACH (const struct csi_claim, claim, &claims) {
        AUTO_FREE char *key = xasprintf("%s/%s", claim->namespace, claim->volume_id);
        if (text_equal(claim->plugin_id, volume->plugin_id) && !text_equal(key, own))
            string_map_set(&others, key, "");
    }
    return (int64_t)others.count >= plugin->max_volumes;
}

static bool has_capability(const struct csi_volume *volume, const struct volume_request *request) {
    VEC_EACH (const struct volume_capability, each, &volume->capabilities)
        if (text_equal(each->access_mode, request->access_mode) &&
            text_equal(each->attachment_mode, request->attachment_mode))
            return true;
    return false;
}

char *csi_claim_obstacle(const struct plan *plan, const struct volume_request *request,
                         const char *volume_id, const struct node *node, struct vec *rivals) {
    const struct csi_volume *volume = view_csi_volume(plan->view, plan->namespace, volume_id);
    if (!volume)
        return xasprintf("missing CSI volume %s", volume_id);
    if (volume->state != CSI_VOLUME_READY)
        return xasprintf("CSI volume %s is being created or deleted", volume_id);
    if (!has_capability(volume, request))
        return xasprintf("CSI volume %s lacks the capability %s, %s", volume_id,
                         request->access_mode, request->attachment_mode);
    const struct csi_instance *plugin = csi_node_plugin(plan->view, node, volume->plugin_id);
    if (!plugin)
        return xasprintf("CSI plugin %s is missing or unhealthy on the node", volume->plugin_id);
    if (!csi_volume_reaches(volume, plugin))
        return xasprintf("outside the topology of CSI volume %s", volume_id);
    if (plugin->needs_controller && !csi_controller(plan->view, volume->plugin_id))
        return xasprintf("CSI plugin %s has no healthy controller", volume->plugin_id);
    if (is_full(plan, node, plugin, volume))
        return xasprintf("CSI plugin %s has the maximum number of volumes", volume->plugin_id);
    return claims_obstacle(plan, request, volume, rivals);
}

static void plan_claim(struct plan *plan, const struct csi_claim *claim) {
    AUTO_FREE char *key = csi_claim_table.key(claim);
    CLEANUP(strings_clear) struct strings keys = {0};
    strings_adopt(&keys, xasprintf("%s/%s", csi_claim_table.name, key));
    csi_claim_table.index(claim, &keys);
    VEC_EACH (char, each, &keys)
        tree_put(&plan->loads->planned_claims, each, record_copy(&csi_claim_type, claim));
    txn_put(plan->txn, &csi_claim_table, claim);
}

void csi_claim_add(struct plan *plan, const struct volume_request *request, const char *volume_id,
                   const struct alloc *alloc, const struct node *node) {
    const struct csi_volume *volume = view_csi_volume(plan->view, plan->namespace, volume_id);
    const struct csi_instance *plugin = csi_node_plugin(plan->view, node, volume->plugin_id);
    bool is_published =
        plugin->needs_controller && csi_controller(plan->view, volume->plugin_id)->attaches;
    plan_claim(plan, &(struct csi_claim){
                         .namespace = volume->namespace,
                         .volume_id = volume->id,
                         .alloc_id = alloc->id,
                         .node_id = node->id,
                         .plugin_id = volume->plugin_id,
                         .external_node_id = plugin->external_node_id,
                         .access_mode = request->access_mode,
                         .attachment_mode = request->attachment_mode,
                         .read_only = request->read_only,
                         .state = is_published ? CSI_CLAIM_ATTACHING : CSI_CLAIM_ATTACHED,
                         .was_published = is_published,
                         .error = "",
                     });
    /* Rewrites the volume unchanged, so that a deletion that has not seen this claim fails. */
    txn_put(plan->txn, &csi_volume_table, volume);
}
