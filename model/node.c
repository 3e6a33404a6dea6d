#include "model/node.h"

#include "base/text.h"

static const char *const node_statuses[] = {"ready", "down", NULL};

static const struct field driver_info_fields[] = {
    FIELD(driver_info, name, "Name", FIELD_STRING),
    FIELD(driver_info, detected, "Detected", FIELD_BOOL),
    FIELD(driver_info, healthy, "Healthy", FIELD_BOOL),
    FIELD(driver_info, description, "HealthDescription", FIELD_STRING),
};
const struct record_type driver_info_type = RECORD_TYPE(driver_info, driver_info_fields);

static const struct field node_fields[] = {
    FIELD(node, id, "ID", FIELD_STRING),
    FIELD(node, name, "Name", FIELD_STRING),
    FIELD(node, datacenter, "Datacenter", FIELD_STRING),
    FIELD(node, pool, "NodePool", FIELD_STRING),
    FIELD(node, class, "NodeClass", FIELD_STRING),
    FIELD(node, version, "Version", FIELD_STRING),
    FIELD(node, protocol, "Protocol", FIELD_INT),
    FIELD(node, attributes, "Attributes", FIELD_STRING_MAP),
    FIELD(node, meta, "Meta", FIELD_STRING_MAP),
    FIELD(node, drivers, "Drivers", FIELD_RECORD_MAP, .type = &driver_info_type),
    FIELD(node, resources, "Resources", FIELD_RECORD, .type = &resources_type),
    FIELD(node, status, "Status", FIELD_ENUM, .names = node_statuses),
    FIELD(node, status_updated_at, "StatusUpdatedAt", FIELD_INT),
    FIELD(node, secret_hash, "SecretHash", FIELD_STRING),
    STAMP_FIELDS(node),
};
const struct record_type node_type = RECORD_TYPE(node, node_fields);
