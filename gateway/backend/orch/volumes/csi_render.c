#include "gateway/backend/orch/volumes/csi_render.h"

#include "base/text.h"
#include "gateway/backend/orch/render.h"
#include "gateway/scheduler/csi_plugins.h"

static const struct {
    const char *all, *healthy, *expected, *info;
} role_keys[] = {
    [CSI_ROLE_CONTROLLER] = {"Controllers", "ControllersHealthy", "ControllersExpected",
                             "ControllerInfo"},
    [CSI_ROLE_NODE] = {"Nodes", "NodesHealthy", "NodesExpected", "NodeInfo"},
};

json_t *render_csi_plugin_stub(const struct call *call, const char *id) {
    struct view *view = call->server->view;
    struct error ignored;
    const struct csi_instance *any = csi_plugin_find(view, id, &ignored);
    json_t *json =
        json_pack("{ss ss ss sb}", "ID", id, "Provider", any ? any->provider : "", "Version",
                  any ? any->version : "", "ControllerRequired", any && any->needs_controller);
    for (enum csi_role role = CSI_ROLE_CONTROLLER; role <= CSI_ROLE_NODE; role++) {
        CLEANUP(csi_sites_clear) struct csi_sites sites = csi_sites_of(view, id, role);
        json_object_set_new(json, role_keys[role].healthy,
                            json_integer((json_int_t)csi_sites_healthy(&sites)));
        json_object_set_new(json, role_keys[role].expected, json_integer((json_int_t)sites.count));
    }
    return json;
}

static json_t *render_site(struct csi_site site, enum csi_role role) {
    static const char *const keys[] = {"PluginID", "AllocID", "HealthDescription",
                                       "RequiresControllerPlugin", NULL};
    static const char *const controller_keys[] = {"SupportsCreateDelete",
                                                  "SupportsAttachDetach",
                                                  "SupportsReadOnlyAttach",
                                                  "SupportsListVolumes",
                                                  "SupportsCreateDeleteSnapshot",
                                                  "SupportsListSnapshots",
                                                  "SupportsClone",
                                                  NULL};
    json_auto_t *whole = record_encode(&csi_instance_type, site.instance);
    json_t *json = render_part(whole, keys);
    AUTO_FREE char *obstacle = csi_site_obstacle(site);
    json_object_set_new(json, "Healthy", json_boolean(!obstacle));
    json_object_set_new(json, role_keys[role].info,
                        role == CSI_ROLE_CONTROLLER
                            ? render_part(whole, controller_keys)
                            : json_pack("{ss sI sb s{sO}}", "ID", site.instance->external_node_id,
                                        "MaxVolumes", (json_int_t)site.instance->max_volumes,
                                        "RequiresNodeStageVolume", site.instance->stages,
                                        "AccessibleTopology", "Segments",
                                        json_object_get(whole, "Topology")));
    return json;
}

static void add_alloc(const struct call *call, json_t *stubs, const char *id) {
    const struct alloc *alloc = view_alloc(call->server->view, id);
    for (size_t i = 0; alloc && i < json_array_size(stubs); i++)
        if (text_equal(json_text_at(json_array_get(stubs, i), "ID"), id))
            return;
    if (alloc && call_allows(call, CAP_READ_JOB, alloc->namespace))
        json_array_append_new(stubs, render_alloc_stub(call, alloc));
}

json_t *render_csi_plugin(const struct call *call, const char *id) {
    json_t *json = render_csi_plugin_stub(call, id), *allocs = json_array();
    for (enum csi_role role = CSI_ROLE_CONTROLLER; role <= CSI_ROLE_NODE; role++) {
        CLEANUP(csi_sites_clear)
        struct csi_sites sites = csi_sites_of(call->server->view, id, role);
        json_t *by_node = json_object();
        for (size_t i = 0; i < sites.count; i++) {
            json_object_set_new(by_node, sites.items[i].node->id,
                                render_site(sites.items[i], role));
            add_alloc(call, allocs, sites.items[i].instance->alloc_id);
        }
        json_object_set_new(json, role_keys[role].all, by_node);
    }
    json_object_set_new(json, "Allocations", allocs);
    return json;
}

json_t *render_csi_volume_stub(const struct call *call, const struct csi_volume *volume) {
    static const char *const keys[] = {"ID",         "Name",       "Namespace",   "PluginID",
                                       "ExternalID", "Topologies", "CreateIndex", "ModifyIndex",
                                       "State",      NULL};
    json_auto_t *whole = record_encode(&csi_volume_type, volume);
    json_t *json = render_csi_plugin_stub(call, volume->plugin_id);
    json_object_set(json, "ProviderVersion", json_object_get(json, "Version"));
    json_object_del(json, "Version");
    json_object_update_new(json, render_part(whole, keys));
    const struct csi_claim *any = NULL;
    json_int_t readers = 0, writers = 0;
    AUTO_FREE char *prefix = csi_claims_of_volume(volume->namespace, volume->id);
    VIEW_EACH (struct csi_claim, claim, call->server->view, prefix) {
        readers += claim->read_only;
        writers += !claim->read_only;
        any = claim;
    }
    bool is_schedulable =
        volume->state == CSI_VOLUME_READY && json_int_at(json, "NodesHealthy") &&
        (json_int_at(json, "ControllersHealthy") || !json_bool_at(json, "ControllerRequired"));
    json_object_update_new(json, json_pack("{sb ss ss sI sI}", "Schedulable", is_schedulable,
                                           "AccessMode", any ? any->access_mode : "",
                                           "AttachmentMode", any ? any->attachment_mode : "",
                                           "CurrentReaders", readers, "CurrentWriters", writers));
    return json;
}

json_t *render_csi_volume(const struct call *call, const struct csi_volume *volume) {
    static const char *const claim_keys[] = {"AllocID",  "NodeID", "State",
                                             "ReadOnly", "Error",  NULL};
    json_t *json = record_encode(&csi_volume_type, volume);
    json_object_set_new(json, "Secrets", json_null());
    json_object_del(json, "DeleteSecrets");
    json_object_del(json, "OperationID");
    json_object_del(json, "StorageName");
    json_object_del(json, "ErrorCode");
    redact_mount_flags(json);
    json_object_update_new(json, render_csi_volume_stub(call, volume));
    json_t *claims = json_array(), *readers = json_object(), *writers = json_object();
    AUTO_FREE char *prefix = csi_claims_of_volume(volume->namespace, volume->id);
    VIEW_EACH (struct csi_claim, claim, call->server->view, prefix) {
        json_auto_t *whole = record_encode(&csi_claim_type, claim);
        json_array_append_new(claims, render_part(whole, claim_keys));
        json_object_set_new(claim->read_only ? readers : writers, claim->alloc_id, json_null());
    }
    json_object_update_new(json, json_pack("{so so so}", "Claims", claims, "ReadAllocs", readers,
                                           "WriteAllocs", writers));
    return json;
}

json_t *render_csi_volume_with_allocs(const struct call *call, const struct csi_volume *volume) {
    json_t *json = render_csi_volume(call, volume), *allocs = json_array();
    AUTO_FREE char *prefix = csi_claims_of_volume(volume->namespace, volume->id);
    VIEW_EACH (struct csi_claim, claim, call->server->view, prefix)
        add_alloc(call, allocs, claim->alloc_id);
    json_object_set_new(json, "Allocations", allocs);
    return json;
}
