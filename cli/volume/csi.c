/* CSI volumes. */
#include "base/record.h"
#include "base/text.h"
#include "cli/core/request.h"
#include "cli/plugin/status.h"
#include "cli/volume/size.h"
#include "cli/volume/storage.h"
#include "cli/volume/type.h"
#include "model/check.h"

static const struct column columns[] = {
    {"ID", "ID", CELL_PLAIN},
    {"Name", "Name", CELL_PLAIN},
    {"Namespace", "Namespace", CELL_PLAIN},
    {"Plugin", "PluginID", CELL_PLAIN},
    {"Schedulable", "Schedulable", CELL_PLAIN},
    {"Access Mode", "AccessMode", CELL_PLAIN},
    {"State", "State", CELL_PLAIN},
    {0},
};

static const struct column fields[] = {
    {"ID", "ID", CELL_PLAIN},
    {"Name", "Name", CELL_PLAIN},
    {"Namespace", "Namespace", CELL_PLAIN},
    {"State", "State", CELL_PLAIN},
    {"Error", "Error", CELL_PLAIN},
    {"External ID", "ExternalID", CELL_PLAIN},
    {"Plugin", "PluginID", CELL_PLAIN},
    {"Provider", "Provider", CELL_PLAIN},
    {"Healthy Controllers", "ControllerHealth", CELL_PLAIN},
    {"Healthy Nodes", "NodeHealth", CELL_PLAIN},
    {"Schedulable", "Schedulable", CELL_PLAIN},
    {"Capacity", "Size", CELL_PLAIN},
    {"Capabilities", "RequestedCapabilities", CELL_PLAIN},
    {"Access Mode", "AccessMode", CELL_PLAIN},
    {"Attachment Mode", "AttachmentMode", CELL_PLAIN},
    {"File System", "MountOptions.FSType", CELL_PLAIN},
    {"Mount Flags", "MountOptions.MountFlags", CELL_PLAIN},
    {"Topologies", "Topologies", CELL_PLAIN},
    {0},
};

static const struct column claim_columns[] = {
    {"Allocation", "AllocID", CELL_ID}, {"Node", "NodeID", CELL_ID},
    {"State", "State", CELL_PLAIN},     {"Read Only", "ReadOnly", CELL_PLAIN},
    {"Error", "Error", CELL_PLAIN},     {0},
};

static json_t *submit(const struct api *api, const char *verb, json_t *spec, bool *is_update,
                      struct error *err) {
    struct api plugin_api = api_for_plugin(api);
    const char *id = json_text_at(spec, "ID");
    if (check_name("volume ID", id, "/", err) < 0) /* it is part of the route */
        return NULL;
    bool creates = text_equal(verb, "create");
    json_auto_t *request = json_pack("{s[O]}", "Volumes", spec);
    json_auto_t *response = creates
                                ? api_put(&plugin_api, request, err, "/v1/volume/csi/%s/create", id)
                                : api_put(&plugin_api, request, err, "/v1/volume/csi/%s", id);
    if (!response)
        return NULL;
    *is_update = json_bool_at(response, "Updated");
    if (!creates) {
        json_t *volume = api_get(&plugin_api, err, "/v1/volume/csi/%s", id);
        return volume ? volume : json_pack("{ss}", "ID", id); /* the token may not read it */
    }
    json_t *volume = json_array_get(json_object_get(response, "Volumes"), 0);
    if (!volume)
        error_set(err, ERR_PROTOCOL, "the answer holds no volume");
    return json_incref(volume);
}

static void announce(const json_t *volume, const char *done) {
    const char *external_id = json_text_at(volume, "ExternalID");
    print_line("Volume \"%s\" %s%s%s", json_text_at(volume, "ID"), done,
               *external_id ? " with external ID " : "", external_id);
}

static void describe(json_t *volume) {
    size_describe(volume, "Capacity");
    describe_csi_health(volume);
}

static void print_claims(const struct invocation *invocation, const json_t *volume) {
    print_heading("Claims");
    print_table(invocation, claim_columns, json_object_get(volume, "Claims"), "No claims");
}

static json_t *delete_volume(const struct api *api, const struct invocation *invocation,
                             const char *id, struct error *err) {
    if (flag_bool(invocation, "force", false)) {
        error_set(err, ERR_INVALID,
                  "-force is for host volumes; to forget a CSI volume, use volume deregister");
        return NULL;
    }
    /* People choose these IDs: deleting "db" a second time must not take "db-2". */
    if (!text_equal(id, invocation->args.items[0])) {
        error_set(err, ERR_INVALID, "to delete a CSI volume, give its whole ID, such as \"%s\"",
                  id);
        return NULL;
    }
    AUTO_FREE char *secrets = csi_secrets_header(invocation, err);
    struct api plugin_api = api_for_plugin(api);
    plugin_api.csi_secrets = secrets;
    return secrets ? api_delete(&plugin_api, err, "/v1/volume/csi/%s/delete", id) : NULL;
}

const struct volume_type csi_volumes = {
    .name = "csi",
    .title = "CSI volumes",
    .handle_key = "ID",
    .spec = &csi_volume_spec,
    .columns = columns,
    .fields = fields,
    .submit = submit,
    .announce = announce,
    .describe = describe,
    .print_more = print_claims,
    .delete = delete_volume,
};
