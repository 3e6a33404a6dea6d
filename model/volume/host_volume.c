#include "model/volume/host_volume.h"

#include "base/text.h"
#include "model/check.h"
#include "model/job/constraint.h"
#include "model/job/volumes.h"

#define MAX_SPEC_BYTES (64 * KIB)

static const char *const action_names[] = {"done",   "provide",      "undo",
                                           "delete", "force-delete", NULL};
static const char *const state_names[] = {"pending", "ready", "unavailable", NULL};

static const struct field volume_capability_fields[] = {
    FIELD(volume_capability, access_mode, "AccessMode", FIELD_STRING),
    FIELD(volume_capability, attachment_mode, "AttachmentMode", FIELD_STRING),
};
const struct record_type volume_capability_type =
    RECORD_TYPE(volume_capability, volume_capability_fields);

static const struct field volume_operation_fields[] = {
    FIELD(volume_operation, id, "ID", FIELD_STRING),
    FIELD(volume_operation, action, "Action", FIELD_ENUM, .names = action_names),
    FIELD(volume_operation, wanted, "Wanted", FIELD_RECORD, .type = &host_volume_type),
    FIELD(volume_operation, error_code, "ErrorCode", FIELD_INT),
    FIELD(volume_operation, error, "Error", FIELD_STRING),
};
static const struct record_type volume_operation_type =
    RECORD_TYPE(volume_operation, volume_operation_fields);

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
    FIELD(host_volume, operation, "Operation", FIELD_RECORD, .type = &volume_operation_type),
    STAMP_FIELDS(host_volume),
};
const struct record_type host_volume_type = RECORD_TYPE(host_volume, host_volume_fields);

static int validate_capability(const struct volume_capability *capability, struct error *err) {
    if (!is_host_access_mode(capability->access_mode))
        return error_set(err, ERR_INVALID, "invalid access mode \"%s\"", capability->access_mode);
    if (attachment_mode_validate(capability->attachment_mode, err) < 0)
        return error_set(err, ERR_INVALID, "invalid attachment mode \"%s\"",
                         capability->attachment_mode);
    return 0;
}

int host_volume_validate(const struct host_volume *volume, struct error *err) {
    json_auto_t *json = host_volume_encode(volume);
    if (check_size("the volume", json, MAX_SPEC_BYTES, err) < 0 ||
        check_name("name", volume->name, "/", err) < 0 ||
        (*volume->plugin_id && check_name("plugin_id", volume->plugin_id, "/", err) < 0) ||
        check_text("host_path", volume->host_path, PATH_MAX, err) < 0 ||
        check_map("parameters", &volume->parameters, err) < 0 ||
        check_range("capacity", volume->capacity_bytes, 0, INT64_MAX, err) < 0 ||
        check_range("capacity_min", volume->capacity_min_bytes, 0, INT64_MAX, err) < 0 ||
        constraints_validate(&volume->constraints, err) < 0)
        return -1;
    /* Plugins make paths of the name. */
    if (text_equal(volume->name, ".") || text_equal(volume->name, ".."))
        return error_set(err, ERR_INVALID, "invalid name \"%s\"", volume->name);
    if (volume->capacity_max_bytes < volume->capacity_min_bytes)
        return error_set(
            err, ERR_INVALID, "capacity_max (%jd) must be larger than capacity_min (%jd)",
            (intmax_t)volume->capacity_max_bytes, (intmax_t)volume->capacity_min_bytes);
    VEC_EACH (const struct constraint, constraint, &volume->constraints)
        if (constraint_distinct_limit(constraint))
            return error_set(err, ERR_INVALID,
                             "distinct_hosts and distinct_property do not apply to volumes: a name "
                             "is always unique on its node");
    VEC_EACH (const struct volume_capability, capability, &volume->capabilities)
        if (validate_capability(capability, err) < 0)
            return -1;
    return 0;
}

bool host_volume_is_busy(const struct host_volume *volume) {
    return volume->operation && volume->operation->action != VOLUME_ACTION_DONE;
}

json_t *host_volume_encode(const struct host_volume *volume) {
    json_t *json = record_encode(&host_volume_type, volume);
    json_object_del(json, "Operation");
    if (!volume->constraints.count)
        json_object_del(json, "Constraints");
    if (!volume->parameters.count)
        json_object_del(json, "Parameters");
    return json;
}
