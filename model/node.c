#include "model/node.h"

#include "base/id.h"
#include "base/text.h"
#include "model/check.h"

#define MAX_DRIVERS 64
#define MAX_NODE_BYTES (256 * KIB)

static const char *const node_statuses[] = {"ready", "down", NULL};

static const struct field driver_info_fields[] = {
    FIELD(driver_info, name, "Name", FIELD_STRING),
    FIELD(driver_info, detected, "Detected", FIELD_BOOL),
    FIELD(driver_info, healthy, "Healthy", FIELD_BOOL),
    FIELD(driver_info, description, "HealthDescription", FIELD_STRING),
};
const struct record_type driver_info_type = RECORD_TYPE(driver_info, driver_info_fields);

static const struct field static_volume_fields[] = {
    FIELD(static_volume, name, "Name", FIELD_STRING),
    FIELD(static_volume, path, "Path", FIELD_STRING),
    FIELD(static_volume, read_only, "ReadOnly", FIELD_BOOL),
};
const struct record_type static_volume_type = RECORD_TYPE(static_volume, static_volume_fields);

static const struct field drain_fields[] = {
    FIELD(drain, deadline_ns, "Deadline", FIELD_INT),
    FIELD(drain, ignores_system_jobs, "IgnoreSystemJobs", FIELD_BOOL),
    FIELD(drain, started_at_ns, "StartedAt", FIELD_TIME),
    FIELD(drain, force_at_ns, "ForceDeadline", FIELD_TIME),
};
const struct record_type drain_type = RECORD_TYPE(drain, drain_fields);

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
    FIELD(node, static_volumes, "HostVolumes", FIELD_RECORD_MAP, .type = &static_volume_type),
    FIELD(node, csi_instances, "CSIInstances", FIELD_RECORDS, .type = &csi_instance_type),
    FIELD(node, is_ineligible, "Ineligible", FIELD_BOOL),
    FIELD(node, was_drain_cancelled, "DrainCancelled", FIELD_BOOL),
    FIELD(node, drain, "DrainStrategy", FIELD_RECORD, .type = &drain_type),
    STAMP_FIELDS(node),
};
const struct record_type node_type = RECORD_TYPE(node, node_fields);

int node_validate(const struct node *node, struct error *err) {
    if (!id_is_valid(node->id))
        return error_set(err, ERR_INVALID, "node ID is not a UUID");
    if (check_name("node name", node->name, "", err) < 0 ||
        check_name("datacenter", node->datacenter, "*", err) < 0 ||
        check_identifier("node pool", node->pool, "-_", err) < 0 ||
        check_text("node class", node->class, MAX_NAME_BYTES, err) < 0 ||
        check_text("version", node->version, MAX_NAME_BYTES, err) < 0 ||
        check_map("attributes", &node->attributes, err) < 0 ||
        check_map("meta", &node->meta, err) < 0 ||
        check_range("the number of drivers", (int64_t)node->drivers.count, 0, MAX_DRIVERS, err) < 0)
        return -1;
    VEC_EACH (const struct driver_info, driver, &node->drivers)
        if (check_identifier("driver", driver->name, "-_.", err) < 0)
            return -1;
    VEC_EACH (const struct csi_instance, instance, &node->csi_instances)
        if (check_name("CSI plugin ID", instance->plugin_id, "/", err) < 0)
            return -1;
    json_auto_t *encoded = record_encode(&node_type, node);
    return check_size("the node's description", encoded, MAX_NODE_BYTES, err);
}

char *node_driver_obstacle(const struct node *node, const char *driver) {
    char cause[256] = "";
    VEC_EACH (const struct driver_info, info, &node->drivers) {
        if (!text_equal(info->name, driver))
            continue;
        if (info->detected && info->healthy)
            return NULL;
        text_copy(cause, sizeof(cause), info->description);
    }
    AUTO_FREE char *printable = text_printable(cause);
    return xasprintf("missing driver %s%s%s", driver, *cause ? ": " : "", printable);
}

int node_check_protocol(const struct node *node, int64_t protocol, const char *what,
                        struct error *err) {
    if (node->protocol >= protocol)
        return 0;
    return error_set(err, ERR_UNSUPPORTED, "node %s is too old for %s: it runs orch %s", node->name,
                     what, node->version);
}

bool node_has_driver(const struct node *node, const char *driver) {
    AUTO_FREE char *obstacle = node_driver_obstacle(node, driver);
    return !obstacle;
}

const char *node_lookup(const struct node *node, const char *reference) {
    const char *const own[][2] = {
        {"node.unique.id", node->id},          {"node.unique.name", node->name},
        {"node.datacenter", node->datacenter}, {"node.pool", node->pool},
        {"node.class", node->class},
    };
    for (size_t i = 0; i < ARRAY_SIZE(own); i++)
        if (text_equal(reference, own[i][0]))
            return own[i][1];
    const char *key = text_after(reference, "attr.");
    if (key)
        return string_map_get(&node->attributes, key);
    key = text_after(reference, "meta.");
    return key ? string_map_get(&node->meta, key) : NULL;
}

const char *node_task_address(const struct node *node) {
    const char *ip = string_map_get(&node->attributes, "unique.network.ip-address");
    return ip ? ip : "127.0.0.1";
}
