/* A host volume's spec file. */
#include "base/text.h"
#include "cli/volume/size.h"
#include "cli/volume/type.h"
#include "model/constraint.h"
#include "model/host_volume.h"

const struct job_field capability_schema[] = {
    {.name = "access_mode", .key = "AccessMode"},
    {.name = "attachment_mode", .key = "AttachmentMode"},
    {0},
};

static const struct job_field schema[] = {
    {.name = "type", .key = "Type", .support = JOB_DROPPED}, /* it chose this table */
    {.name = "id", .key = "ID"},
    {.name = "name", .key = "Name"},
    {.name = "namespace", .key = "Namespace"},
    {.name = "plugin_id", .key = "PluginID"},
    {.name = "node_id", .key = "NodeID"},
    {.name = "node_pool", .key = "NodePool"},
    {.name = "host_path", .key = "HostPath"},
    {.name = "capacity", .key = "CapacityBytes"},
    {.name = "capacity_min", .key = "RequestedCapacityMinBytes"},
    {.name = "capacity_max", .key = "RequestedCapacityMaxBytes"},
    {.name = "parameters", .key = "Parameters", .type = HCL_STRING_MAP},
    {.name = "capability",
     .key = "RequestedCapabilities",
     .body = capability_schema,
     .is_list = true},
    {.name = "constraint", .key = "Constraints", .body = constraint_schema, .is_list = true},
    {.key = "Allocations", .support = JOB_DROPPED},
    {.key = "State", .support = JOB_DROPPED},
    {.key = "CreateIndex", .support = JOB_DROPPED},
    {.key = "CreateTime", .support = JOB_DROPPED},
    {.key = "ModifyIndex", .support = JOB_DROPPED},
    {.key = "ModifyTime", .support = JOB_DROPPED},
    {0},
};

static int check_constraints(json_t *spec, struct error *err) {
    if (constraints_expand(json_object_get(spec, "Constraints"), err) < 0)
        return -1;
    CLEANUP(host_volume_freep)
    struct host_volume *volume = record_decode(&host_volume_type, spec, err);
    return volume ? constraints_validate(&volume->constraints, err) : -1;
}

static int finish_item(const struct hcl_item *item, json_t *spec, struct error *err) {
    struct error cause;
    if (text_equal(item->name, "constraint") && check_constraints(spec, &cause) < 0)
        return hcl_error(item, err, "%s", cause.message);
    JOB_FIELD_EACH(field, schema) {
        if (text_ends_with(field->key, "Bytes") && text_equal(field->name, item->name))
            return size_convert_item(item, spec, field->key, err);
    }
    return 0;
}

const struct spec_format host_volume_spec = {"volume", schema, .finish_item = finish_item};
