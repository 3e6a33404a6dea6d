/* A CSI volume's spec file. */
#include "base/text.h"
#include "cli/volume/size.h"
#include "cli/volume/type.h"
#include "model/csi.h"

#define READ_BACK(json)                                                                            \
    { .key = (json), .support = JOB_DROPPED }

static const struct job_field topology_schema[] = {
    {.name = "segments", .key = "Segments", .type = HCL_STRING_MAP},
    {0},
};

/* A file puts `topology` blocks around the segments, and the API does not. */
static const struct job_field topologies_schema[] = {
    {.name = "topology", .key = "Topology", .body = topology_schema, .is_list = true},
    {.name = "segments", .key = "Segments", .type = HCL_STRING_MAP},
    {0},
};

static const struct job_field topology_request_schema[] = {
    {.name = "required", .key = "Required", .body = topologies_schema, .is_list = true},
    {.name = "preferred", .key = "Preferred", .body = topologies_schema, .is_list = true},
    {0},
};

static const struct job_field schema[] = {
    {.name = "type", .key = "Type", .support = JOB_DROPPED}, /* it chose this table */
    {.name = "id", .key = "ID"},
    {.name = "name", .key = "Name"},
    {.name = "namespace", .key = "Namespace"},
    {.name = "plugin_id", .key = "PluginID"},
    {.name = "external_id", .key = "ExternalID"},
    {.name = "snapshot_id", .key = "SnapshotID"},
    {.name = "clone_id", .key = "CloneID"},
    {.name = "capacity", .key = "Capacity"},
    {.name = "capacity_min", .key = "RequestedCapacityMin"},
    {.name = "capacity_max", .key = "RequestedCapacityMax"},
    {.name = "secrets", .key = "Secrets", .type = HCL_STRING_MAP},
    {.name = "parameters", .key = "Parameters", .type = HCL_STRING_MAP},
    {.name = "context", .key = "Context", .type = HCL_STRING_MAP},
    {.name = "capability",
     .key = "RequestedCapabilities",
     .body = capability_schema,
     .is_list = true},
    {.name = "mount_options", .key = "MountOptions", .body = mount_options_schema},
    {.name = "topology_request", .key = "RequestedTopologies", .body = topology_request_schema},
    READ_BACK("AccessMode"),
    READ_BACK("Allocations"),
    READ_BACK("AttachmentMode"),
    READ_BACK("Claims"),
    READ_BACK("ControllerRequired"),
    READ_BACK("ControllersExpected"),
    READ_BACK("ControllersHealthy"),
    READ_BACK("CreateIndex"),
    READ_BACK("CreateTime"),
    READ_BACK("CurrentReaders"),
    READ_BACK("CurrentWriters"),
    READ_BACK("Error"),
    READ_BACK("ModifyIndex"),
    READ_BACK("ModifyTime"),
    READ_BACK("NodesExpected"),
    READ_BACK("NodesHealthy"),
    READ_BACK("Provider"),
    READ_BACK("ProviderVersion"),
    READ_BACK("ReadAllocs"),
    READ_BACK("ResourceExhausted"),
    READ_BACK("Schedulable"),
    READ_BACK("State"),
    READ_BACK("Topologies"),
    READ_BACK("WriteAllocs"),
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

/* Of the items so far, so that the first to be wrong is the one that gets the blame. */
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

static int finish_item(const struct hcl_item *item, json_t *spec, struct error *err) {
    struct error cause;
    if (text_equal(item->name, "capacity_min"))
        return size_convert_item(item, spec, "RequestedCapacityMin", err);
    if (text_equal(item->name, "capacity_max"))
        return size_convert_item(item, spec, "RequestedCapacityMax", err);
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

const struct spec_format csi_volume_spec = {"CSI volume", schema, finish_item,
                                            .is_known_by_id = true};
