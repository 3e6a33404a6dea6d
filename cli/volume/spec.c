/* The spec files of both types of volume. */
#include "base/text.h"
#include "cli/volume/size.h"
#include "cli/volume/type.h"
#include "model/job/constraint.h"
#include "model/volume/csi.h"
#include "model/volume/host_volume.h"

/* Replaces the text that `item` has put at `key` with its number. */
static int convert_size(const struct hcl_item *item, json_t *spec, const char *key,
                        struct error *err) {
    int64_t bytes;
    if (!size_parse(json_text_at(spec, key), &bytes))
        return hcl_error(item, err,
                         "\"%s\" must be a size like \"10MiB\" or \"1.5GB\", not \"%.40s\"",
                         item->name, json_text_at(spec, key));
    return json_object_set_new(spec, key, json_integer(bytes));
}

static const struct job_field capability_schema[] = {
    ROW_VALUE("access_mode", "AccessMode", HCL_STRING),
    ROW_VALUE("attachment_mode", "AttachmentMode", HCL_STRING),
    {0},
};

/* "type" has chosen the table. */
#define SHARED_ROWS                                                                                \
    {.name = "type", .key = "Type", .support = JOB_DROPPED}, ROW_VALUE("id", "ID", HCL_STRING),    \
        ROW_VALUE("name", "Name", HCL_STRING), ROW_VALUE("namespace", "Namespace", HCL_STRING),    \
        ROW_VALUE("plugin_id", "PluginID", HCL_STRING),                                            \
        ROW_VALUE("parameters", "Parameters", HCL_STRING_MAP),                                     \
        ROW_BLOCKS("capability", "RequestedCapabilities", capability_schema),                      \
        ROW_DROPPED("Allocations"), ROW_DROPPED("State"), ROW_DROPPED("CreateIndex"),              \
        ROW_DROPPED("CreateTime"), ROW_DROPPED("ModifyIndex"), ROW_DROPPED("ModifyTime")

static const struct job_field host_schema[] = {
    SHARED_ROWS,
    ROW_VALUE("node_id", "NodeID", HCL_STRING),
    ROW_VALUE("node_pool", "NodePool", HCL_STRING),
    ROW_VALUE("host_path", "HostPath", HCL_STRING),
    ROW_VALUE("capacity", "CapacityBytes", HCL_STRING),
    ROW_VALUE("capacity_min", "RequestedCapacityMinBytes", HCL_STRING),
    ROW_VALUE("capacity_max", "RequestedCapacityMaxBytes", HCL_STRING),
    ROW_BLOCKS("constraint", "Constraints", constraint_schema),
    {0},
};

static int check_constraints(json_t *spec, struct error *err) {
    if (constraints_expand(json_object_get(spec, "Constraints"), err) < 0)
        return -1;
    CLEANUP(host_volume_freep)
    struct host_volume *volume = record_decode(&host_volume_type, spec, err);
    return volume ? constraints_validate(&volume->constraints, err) : -1;
}

static int finish_host_item(const struct hcl_item *item, json_t *spec, struct error *err) {
    struct error cause;
    if (text_equal(item->name, "constraint") && check_constraints(spec, &cause) < 0)
        return hcl_error(item, err, "%s", cause.message);
    JOB_FIELD_EACH(field, host_schema) {
        if (text_ends_with(field->key, "Bytes") && text_equal(field->name, item->name))
            return convert_size(item, spec, field->key, err);
    }
    return 0;
}

const struct spec_format host_volume_spec = {"volume", host_schema,
                                             .finish_item = finish_host_item};

static const struct job_field topology_schema[] = {
    ROW_VALUE("segments", "Segments", HCL_STRING_MAP),
    {0},
};

/* A file puts `topology` blocks around the segments, and the API does not. */
static const struct job_field topologies_schema[] = {
    ROW_BLOCKS("topology", "Topology", topology_schema),
    ROW_VALUE("segments", "Segments", HCL_STRING_MAP),
    {0},
};

static const struct job_field topology_request_schema[] = {
    ROW_BLOCKS("required", "Required", topologies_schema),
    ROW_BLOCKS("preferred", "Preferred", topologies_schema),
    {0},
};

static const struct job_field csi_schema[] = {
    SHARED_ROWS,
    ROW_VALUE("external_id", "ExternalID", HCL_STRING),
    ROW_VALUE("snapshot_id", "SnapshotID", HCL_STRING),
    ROW_VALUE("clone_id", "CloneID", HCL_STRING),
    ROW_VALUE("capacity", "Capacity", HCL_STRING),
    ROW_VALUE("capacity_min", "RequestedCapacityMin", HCL_STRING),
    ROW_VALUE("capacity_max", "RequestedCapacityMax", HCL_STRING),
    ROW_VALUE("secrets", "Secrets", HCL_STRING_MAP),
    ROW_VALUE("context", "Context", HCL_STRING_MAP),
    ROW_BLOCK("mount_options", "MountOptions", mount_options_schema),
    ROW_BLOCK("topology_request", "RequestedTopologies", topology_request_schema),
    ROW_DROPPED("AccessMode"),
    ROW_DROPPED("AttachmentMode"),
    ROW_DROPPED("Claims"),
    ROW_DROPPED("ControllerRequired"),
    ROW_DROPPED("ControllersExpected"),
    ROW_DROPPED("ControllersHealthy"),
    ROW_DROPPED("CurrentReaders"),
    ROW_DROPPED("CurrentWriters"),
    ROW_DROPPED("Error"),
    ROW_DROPPED("NodesExpected"),
    ROW_DROPPED("NodesHealthy"),
    ROW_DROPPED("Provider"),
    ROW_DROPPED("ProviderVersion"),
    ROW_DROPPED("ReadAllocs"),
    ROW_DROPPED("ResourceExhausted"),
    ROW_DROPPED("Schedulable"),
    ROW_DROPPED("Topologies"),
    ROW_DROPPED("WriteAllocs"),
    {0},
};

static void flatten_topologies(json_t *request, const char *key) {
    json_t *flat = json_array(), *block;
    size_t at;
    json_array_foreach (json_object_get(request, key), at, block) {
        json_array_extend(flat, json_object_get(block, "Topology"));
        json_object_del(block, "Topology");
        if (json_object_size(block))
            json_array_append(flat, block);
    }
    json_object_set_new(request, key, flat);
}

/* Runs after each item, so that the error points at the first item that is wrong. */
static int check_capabilities(const json_t *spec, struct error *err) {
    CLEANUP(csi_volume_freep)
    struct csi_volume *volume = record_decode(&csi_volume_type, spec, err);
    if (!volume)
        return -1;
    VEC_EACH (const struct volume_capability, each, &volume->capabilities)
        if (csi_modes_validate(each->access_mode, each->attachment_mode, err) < 0)
            return -1;
    return 0;
}

static int finish_csi_item(const struct hcl_item *item, json_t *spec, struct error *err) {
    struct error cause;
    if (text_equal(item->name, "capacity_min"))
        return convert_size(item, spec, "RequestedCapacityMin", err);
    if (text_equal(item->name, "capacity_max"))
        return convert_size(item, spec, "RequestedCapacityMax", err);
    if (text_equal(item->name, "capacity")) /* a number is from a volume that was read back */
        return json_is_integer(item->value)
                   ? json_object_del(spec, "Capacity")
                   : hcl_error(item, err, "a CSI volume takes capacity_min and capacity_max");
    if (text_equal(item->name, "topology_request")) {
        flatten_topologies(json_object_get(spec, "RequestedTopologies"), "Required");
        flatten_topologies(json_object_get(spec, "RequestedTopologies"), "Preferred");
    }
    return check_capabilities(spec, &cause) < 0 ? hcl_error(item, err, "%s", cause.message) : 0;
}

const struct spec_format csi_volume_spec = {"CSI volume", csi_schema, finish_csi_item,
                                            .is_known_by_id = true};
