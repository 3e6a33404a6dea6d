#include "model/host_volume.h"

static const char *const state_names[] = {"pending", "ready", "unavailable", NULL};

static const struct field volume_capability_fields[] = {
    FIELD(volume_capability, access_mode, "AccessMode", FIELD_STRING),
    FIELD(volume_capability, attachment_mode, "AttachmentMode", FIELD_STRING),
};
const struct record_type volume_capability_type =
    RECORD_TYPE(volume_capability, volume_capability_fields);

static const struct field host_volume_fields[] = {
    FIELD(host_volume, id, "ID", FIELD_STRING),
    FIELD(host_volume, name, "Name", FIELD_STRING),
    FIELD(host_volume, namespace, "Namespace", FIELD_STRING),
    FIELD(host_volume, plugin_id, "PluginID", FIELD_STRING),
    FIELD(host_volume, node_id, "NodeID", FIELD_STRING),
    FIELD(host_volume, node_pool, "NodePool", FIELD_STRING),
    FIELD(host_volume, constraints, "Constraints", FIELD_RECORDS, .type = &constraint_type),
    FIELD(host_volume, capabilities, "RequestedCapabilities", FIELD_RECORDS,
          .type = &volume_capability_type),
    FIELD(host_volume, capacity_min_bytes, "RequestedCapacityMinBytes", FIELD_INT),
    FIELD(host_volume, capacity_max_bytes, "RequestedCapacityMaxBytes", FIELD_INT),
    FIELD(host_volume, parameters, "Parameters", FIELD_STRING_MAP),
    FIELD(host_volume, host_path, "HostPath", FIELD_STRING),
    FIELD(host_volume, capacity_bytes, "CapacityBytes", FIELD_INT),
    FIELD(host_volume, state, "State", FIELD_ENUM, .names = state_names),
    FIELD(host_volume, create_time_ns, "CreateTime", FIELD_INT),
    FIELD(host_volume, modify_time_ns, "ModifyTime", FIELD_INT),
    STAMP_FIELDS(host_volume),
};
const struct record_type host_volume_type = RECORD_TYPE(host_volume, host_volume_fields);
