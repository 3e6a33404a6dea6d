#include "model/volume/csi.h"

#include "base/text.h"
#include "model/check.h"
#include "model/job/volumes.h"

#define MAX_SPEC_BYTES (64 * KIB)
#define MAX_EXTERNAL_ID_BYTES 512

const char *const csi_access_modes[] = {ACCESS_WRITER,     ACCESS_READER_ONLY, CSI_MULTI_READER,
                                        CSI_SINGLE_WRITER, CSI_MULTI_WRITER,   NULL};
static const char *const volume_states[] = {"ready", "creating", "deleting", "failed", NULL};
static const char *const claim_states[] = {"attaching", "attached", "unmounted", NULL};

static const struct field csi_instance_fields[] = {
    FIELD(csi_instance, plugin_id, "PluginID", FIELD_STRING),
    FIELD(csi_instance, alloc_id, "AllocID", FIELD_STRING),
    FIELD(csi_instance, provider, "Provider", FIELD_STRING),
    FIELD(csi_instance, version, "ProviderVersion", FIELD_STRING),
    FIELD(csi_instance, is_controller, "IsController", FIELD_BOOL),
    FIELD(csi_instance, is_node, "IsNode", FIELD_BOOL),
    FIELD(csi_instance, healthy, "Healthy", FIELD_BOOL),
    FIELD(csi_instance, description, "HealthDescription", FIELD_STRING),
    FIELD(csi_instance, needs_controller, "RequiresControllerPlugin", FIELD_BOOL),
    FIELD(csi_instance, creates, "SupportsCreateDelete", FIELD_BOOL),
    FIELD(csi_instance, attaches, "SupportsAttachDetach", FIELD_BOOL),
    FIELD(csi_instance, attaches_read_only, "SupportsReadOnlyAttach", FIELD_BOOL),
    FIELD(csi_instance, lists, "SupportsListVolumes", FIELD_BOOL),
    FIELD(csi_instance, clones, "SupportsClone", FIELD_BOOL),
    FIELD(csi_instance, snapshots, "SupportsCreateDeleteSnapshot", FIELD_BOOL),
    FIELD(csi_instance, lists_snapshots, "SupportsListSnapshots", FIELD_BOOL),
    FIELD(csi_instance, external_node_id, "ExternalNodeID", FIELD_STRING),
    FIELD(csi_instance, max_volumes, "MaxVolumes", FIELD_INT),
    FIELD(csi_instance, stages, "RequiresNodeStageVolume", FIELD_BOOL),
    FIELD(csi_instance, topology, "Topology", FIELD_STRING_MAP),
};
const struct record_type csi_instance_type = RECORD_TYPE(csi_instance, csi_instance_fields);

static const struct field csi_topology_fields[] = {
    FIELD(csi_topology, segments, "Segments", FIELD_STRING_MAP),
};
const struct record_type csi_topology_type = RECORD_TYPE(csi_topology, csi_topology_fields);

static const struct field csi_topology_request_fields[] = {
    FIELD(csi_topology_request, required, "Required", FIELD_RECORDS, .type = &csi_topology_type),
    FIELD(csi_topology_request, preferred, "Preferred", FIELD_RECORDS, .type = &csi_topology_type),
};
static const struct record_type csi_topology_request_type =
    RECORD_TYPE(csi_topology_request, csi_topology_request_fields);

static const struct field csi_volume_fields[] = {
    FIELD(csi_volume, id, "ID", FIELD_STRING),
    FIELD(csi_volume, name, "Name", FIELD_STRING),
    FIELD(csi_volume, namespace, "Namespace", FIELD_STRING),
    FIELD(csi_volume, plugin_id, "PluginID", FIELD_STRING),
    FIELD(csi_volume, external_id, "ExternalID", FIELD_STRING),
    FIELD(csi_volume, capacity_min_bytes, "RequestedCapacityMin", FIELD_INT),
    FIELD(csi_volume, capacity_max_bytes, "RequestedCapacityMax", FIELD_INT),
    FIELD(csi_volume, capabilities, "RequestedCapabilities", FIELD_RECORDS,
          .type = &volume_capability_type),
    FIELD(csi_volume, mount_options, "MountOptions", FIELD_RECORD, .type = &mount_options_type),
    FIELD(csi_volume, secrets, "Secrets", FIELD_STRING_MAP),
    FIELD(csi_volume, parameters, "Parameters", FIELD_STRING_MAP),
    FIELD(csi_volume, context, "Context", FIELD_STRING_MAP),
    FIELD(csi_volume, snapshot_id, "SnapshotID", FIELD_STRING),
    FIELD(csi_volume, clone_id, "CloneID", FIELD_STRING),
    FIELD(csi_volume, storage_name, "StorageName", FIELD_STRING),
    FIELD(csi_volume, requested_topologies, "RequestedTopologies", FIELD_RECORD,
          .type = &csi_topology_request_type),
    FIELD(csi_volume, capacity_bytes, "Capacity", FIELD_INT),
    FIELD(csi_volume, topologies, "Topologies", FIELD_RECORDS, .type = &csi_topology_type),
    FIELD(csi_volume, state, "State", FIELD_ENUM, .names = volume_states),
    FIELD(csi_volume, operation_id, "OperationID", FIELD_STRING),
    FIELD(csi_volume, delete_secrets, "DeleteSecrets", FIELD_STRING_MAP),
    FIELD(csi_volume, error, "Error", FIELD_STRING),
    FIELD(csi_volume, error_code, "ErrorCode", FIELD_INT),
    FIELD(csi_volume, modify_time_ns, "ModifyTime", FIELD_INT),
    STAMP_FIELDS(csi_volume),
};
const struct record_type csi_volume_type = RECORD_TYPE(csi_volume, csi_volume_fields);

static const struct field csi_claim_fields[] = {
    FIELD(csi_claim, namespace, "Namespace", FIELD_STRING),
    FIELD(csi_claim, volume_id, "VolumeID", FIELD_STRING),
    FIELD(csi_claim, alloc_id, "AllocID", FIELD_STRING),
    FIELD(csi_claim, node_id, "NodeID", FIELD_STRING),
    FIELD(csi_claim, plugin_id, "PluginID", FIELD_STRING),
    FIELD(csi_claim, external_node_id, "ExternalNodeID", FIELD_STRING),
    FIELD(csi_claim, access_mode, "AccessMode", FIELD_STRING),
    FIELD(csi_claim, attachment_mode, "AttachmentMode", FIELD_STRING),
    FIELD(csi_claim, read_only, "ReadOnly", FIELD_BOOL),
    FIELD(csi_claim, state, "State", FIELD_ENUM, .names = claim_states),
    FIELD(csi_claim, publish_context, "PublishContext", FIELD_STRING_MAP),
    FIELD(csi_claim, was_published, "WasPublished", FIELD_BOOL),
    FIELD(csi_claim, is_forced, "Forced", FIELD_BOOL),
    FIELD(csi_claim, error, "Error", FIELD_STRING),
    STAMP_FIELDS(csi_claim),
};
const struct record_type csi_claim_type = RECORD_TYPE(csi_claim, csi_claim_fields);

static const struct field csi_snapshot_fields[] = {
    FIELD(csi_snapshot, id, "ID", FIELD_STRING),
    FIELD(csi_snapshot, name, "Name", FIELD_STRING),
    FIELD(csi_snapshot, plugin_id, "PluginID", FIELD_STRING),
    FIELD(csi_snapshot, source_volume_id, "SourceVolumeID", FIELD_STRING),
    FIELD(csi_snapshot, external_source_volume_id, "ExternalSourceVolumeID", FIELD_STRING),
    FIELD(csi_snapshot, size_bytes, "SizeBytes", FIELD_INT),
    FIELD(csi_snapshot, create_time, "CreateTime", FIELD_INT),
    FIELD(csi_snapshot, is_ready, "IsReady", FIELD_BOOL),
    FIELD(csi_snapshot, secrets, "Secrets", FIELD_STRING_MAP),
    FIELD(csi_snapshot, parameters, "Parameters", FIELD_STRING_MAP),
};
const struct record_type csi_snapshot_type = RECORD_TYPE(csi_snapshot, csi_snapshot_fields);

static const struct field csi_snapshot_intent_fields[] = {
    FIELD(csi_snapshot_intent, id, "ID", FIELD_STRING),
    FIELD(csi_snapshot_intent, namespace, "Namespace", FIELD_STRING),
    FIELD(csi_snapshot_intent, snapshot, "Snapshot", FIELD_RECORD, .type = &csi_snapshot_type),
    FIELD(csi_snapshot_intent, state, "State", FIELD_ENUM, .names = volume_states),
    FIELD(csi_snapshot_intent, error, "Error", FIELD_STRING),
    FIELD(csi_snapshot_intent, error_code, "ErrorCode", FIELD_INT),
    FIELD(csi_snapshot_intent, modify_time_ns, "ModifyTime", FIELD_INT),
    STAMP_FIELDS(csi_snapshot_intent),
};
const struct record_type csi_snapshot_intent_type =
    RECORD_TYPE(csi_snapshot_intent, csi_snapshot_intent_fields);

int csi_modes_validate(const char *access_mode, const char *attachment_mode, struct error *err) {
    if (attachment_mode_validate(attachment_mode, err) < 0)
        return -1;
    for (const char *const *mode = csi_access_modes; *mode; mode++)
        if (text_equal(*mode, access_mode))
            return 0;
    return error_set(err, ERR_INVALID,
                     "access_mode must be " ACCESS_READER_ONLY ", " ACCESS_WRITER
                     ", " CSI_MULTI_READER ", " CSI_SINGLE_WRITER " or " CSI_MULTI_WRITER);
}

static int check_capabilities(const struct csi_volume *volume, struct error *err) {
    if (!volume->capabilities.count)
        return error_set(err, ERR_INVALID, "must include at least one capability block");
    VEC_EACH (const struct volume_capability, each, &volume->capabilities)
        if (csi_modes_validate(each->access_mode, each->attachment_mode, err) < 0)
            return error_wrap(err, "capability");
    return 0;
}

int csi_volume_validate(const struct csi_volume *volume, struct error *err) {
    if (!*volume->id)
        return error_set(err, ERR_INVALID, "missing volume ID");
    if (!*volume->plugin_id)
        return error_set(err, ERR_INVALID, "missing plugin ID");
    if (check_name("volume ID", volume->id, "/", err) < 0 ||
        check_name("plugin ID", volume->plugin_id, "/", err) < 0 ||
        check_text("name", volume->name, MAX_NAME_BYTES, err) < 0 ||
        check_text("external ID", volume->external_id, MAX_EXTERNAL_ID_BYTES, err) < 0 ||
        check_range("capacity_min", volume->capacity_min_bytes, 0, INT64_MAX, err) < 0 ||
        check_range("capacity_max", volume->capacity_max_bytes, 0, INT64_MAX, err) < 0 ||
        check_capabilities(volume, err) < 0 ||
        mount_options_validate(volume->mount_options, err) < 0)
        return -1;
    if (volume->capacity_max_bytes && volume->capacity_max_bytes < volume->capacity_min_bytes)
        return error_set(err, ERR_INVALID, "capacity_max must not be less than capacity_min");
    if (*volume->snapshot_id && *volume->clone_id)
        return error_set(err, ERR_INVALID, "only one of snapshot_id and clone_id is allowed");
    json_auto_t *encoded = record_encode(&csi_volume_type, volume);
    return check_size("the volume", encoded, MAX_SPEC_BYTES, err);
}

static bool has_segments(const struct string_map *has, const struct string_map *wanted) {
    for (size_t i = 0; i < wanted->count; i++) {
        const char *value = string_map_get(has, wanted->pairs[i].key);
        if (!value || !text_equal(value, wanted->pairs[i].value))
            return false;
    }
    return true;
}

bool csi_volume_reaches(const struct csi_volume *volume, const struct csi_instance *node_plugin) {
    VEC_EACH (const struct csi_topology, topology, &volume->topologies)
        if (has_segments(&node_plugin->topology, &topology->segments))
            return true;
    return !volume->topologies.count;
}
