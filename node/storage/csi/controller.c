#include "node/storage/csi/controller.h"

#include "base/text.h"
#include "model/check.h"

#define MAX_ID_BYTES 512
#define MAX_STORED_REPLY_BYTES (32 * KIB)
#define MAX_PAGE_BYTES (2 * MIB)

static const struct field csi_args_fields[] = {
    FIELD(csi_args, plugin_id, "PluginID", FIELD_STRING),
    FIELD(csi_args, volume, "Volume", FIELD_RECORD, .type = &csi_volume_type),
    FIELD(csi_args, claim, "Claim", FIELD_RECORD, .type = &csi_claim_type),
    FIELD(csi_args, snapshot, "Snapshot", FIELD_RECORD, .type = &csi_snapshot_type),
    FIELD(csi_args, per_page, "PerPage", FIELD_INT),
    FIELD(csi_args, next_token, "NextToken", FIELD_STRING),
    FIELD(csi_args, secrets, "Secrets", FIELD_STRING_MAP),
};
const struct record_type csi_args_type = RECORD_TYPE(csi_args, csi_args_fields);

struct operation {
    const char *name;
    struct csi_method method;
    void *(*draft)(struct controller_call *call, const struct csi_instance *plugin);
    /* Fills `out` from the plugin's reply. NULL if that has nothing to say. */
    int (*read)(const struct controller_call *call, const void *reply, json_t *out,
                struct error *err);
};

static Csi__Capability **draft_capabilities(struct controller_call *call, size_t *count) {
    Csi__Capability **all = draft_array(&call->draft, call->args->volume->capabilities.count);
    VEC_EACH (const struct volume_capability, each, &call->args->volume->capabilities)
        all[(*count)++] = draft_capability(&call->draft, call->args->volume, each->access_mode,
                                           each->attachment_mode);
    return all;
}

static Csi__Topology **draft_topologies(struct draft *draft, const struct vec *topologies,
                                        size_t *count) {
    Csi__Topology **all = draft_array(draft, topologies->count);
    VEC_EACH (const struct csi_topology, each, topologies) {
        Csi__Topology *topology = draft_message(draft, &csi__topology__descriptor);
        topology->segments = draft_map(draft, &each->segments, &topology->n_segments);
        all[(*count)++] = topology;
    }
    return all;
}

static Csi__Topologies *draft_topology_request(struct draft *draft,
                                               const struct csi_topology_request *wanted) {
    if (!wanted || (!wanted->required.count && !wanted->preferred.count))
        return NULL;
    Csi__Topologies *request = draft_message(draft, &csi__topologies__descriptor);
    request->required = draft_topologies(draft, &wanted->required, &request->n_required);
    request->preferred = draft_topologies(draft, &wanted->preferred, &request->n_preferred);
    return request;
}

static Csi__Source *draft_source(struct draft *draft, const struct csi_volume *volume) {
    if (!*volume->snapshot_id && !*volume->clone_id)
        return NULL;
    Csi__Source *source = draft_message(draft, &csi__source__descriptor);
    Csi__Reference *reference = draft_message(draft, &csi__reference__descriptor);
    reference->id = *volume->snapshot_id ? volume->snapshot_id : volume->clone_id;
    *(*volume->snapshot_id ? &source->snapshot : &source->volume) = reference;
    return source;
}

static void *draft_create(struct controller_call *call, const struct csi_instance *plugin) {
    const struct csi_volume *volume = call->args->volume;
    struct draft *draft = &call->draft;
    Csi__Create *create = draft_message(draft, &csi__create__descriptor);
    create->name = *volume->name ? volume->name : volume->id;
    if (volume->capacity_min_bytes || volume->capacity_max_bytes) {
        create->capacity = draft_message(draft, &csi__capacity__descriptor);
        create->capacity->min_bytes = volume->capacity_min_bytes;
        create->capacity->max_bytes = volume->capacity_max_bytes;
    }
    create->capabilities = draft_capabilities(call, &create->n_capabilities);
    create->parameters = draft_map(draft, &volume->parameters, &create->n_parameters);
    create->secrets = draft_secrets(draft, &volume->secrets, &create->n_secrets);
    create->source = draft_source(draft, volume);
    create->topologies = draft_topology_request(draft, volume->requested_topologies);
    return create;
}

static json_t *json_from_pairs(Pb__Pair *const *pairs, size_t count) {
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new_nocheck(object, pairs[i]->key, json_string_nocheck(pairs[i]->value));
    return object;
}

static int check_id(const char *id, struct error *err) {
    if (!*id)
        return error_set(err, ERR_PROTOCOL, "the plugin's reply has no ID");
    return check_text("the ID in the plugin's reply", id, MAX_ID_BYTES, err);
}

static int read_created(const struct controller_call *call, const void *reply, json_t *out,
                        struct error *err) {
    const Csi__Volume *volume = ((const Csi__Created *)reply)->volume;
    if (!volume)
        return error_set(err, ERR_PROTOCOL, "the plugin's reply has no volume");
    json_t *topologies = json_array();
    for (size_t i = 0; i < volume->n_topologies; i++) {
        const Csi__Topology *each = volume->topologies[i];
        json_array_append_new(
            topologies,
            json_pack("{so}", "Segments", json_from_pairs(each->segments, each->n_segments)));
    }
    json_set_text(out, "ExternalID", volume->id);
    json_object_set_new(out, "Capacity", json_integer(MAX(volume->capacity_bytes, 0)));
    json_object_set_new(out, "Context", json_from_pairs(volume->context, volume->n_context));
    json_object_set_new(out, "Topologies", topologies);
    return check_id(volume->id, err);
}

static void *draft_deletion(struct draft *draft, char *id, const struct string_map *secrets) {
    Csi__Delete *deletion = draft_message(draft, &csi__delete__descriptor);
    deletion->id = id;
    deletion->secrets = draft_secrets(draft, secrets, &deletion->n_secrets);
    return deletion;
}

static void *draft_delete(struct controller_call *call, const struct csi_instance *plugin) {
    return draft_deletion(&call->draft, call->args->volume->external_id,
                          &call->args->volume->secrets);
}

static void *draft_validate(struct controller_call *call, const struct csi_instance *plugin) {
    const struct csi_volume *volume = call->args->volume;
    struct draft *draft = &call->draft;
    Csi__Validate *validate = draft_message(draft, &csi__validate__descriptor);
    validate->volume_id = volume->external_id;
    validate->context = draft_map(draft, &volume->context, &validate->n_context);
    validate->capabilities = draft_capabilities(call, &validate->n_capabilities);
    validate->parameters = draft_map(draft, &volume->parameters, &validate->n_parameters);
    validate->secrets = draft_secrets(draft, &volume->secrets, &validate->n_secrets);
    return validate;
}

static int read_validated(const struct controller_call *call, const void *reply, json_t *out,
                          struct error *err) {
    const Csi__Validated *validated = reply;
    if (validated->confirmed)
        return 0;
    AUTO_FREE char *why = redact(&call->draft.sensitive, validated->message);
    return error_set(err, ERR_INVALID, "the plugin did not confirm the volume's capabilities%s%s",
                     *why ? ": " : "", why);
}

static void *draft_attach(struct controller_call *call, const struct csi_instance *plugin) {
    const struct csi_volume *volume = call->args->volume;
    const struct csi_claim *claim = call->args->claim;
    struct draft *draft = &call->draft;
    Csi__Attach *attach = draft_message(draft, &csi__attach__descriptor);
    attach->volume_id = volume->external_id;
    attach->node_id = claim->external_node_id;
    attach->capability =
        draft_capability(draft, volume, claim->access_mode, claim->attachment_mode);
    attach->read_only = claim->read_only && plugin->attaches_read_only;
    attach->secrets = draft_secrets(draft, &volume->secrets, &attach->n_secrets);
    attach->context = draft_map(draft, &volume->context, &attach->n_context);
    return attach;
}

static int read_attached(const struct controller_call *call, const void *reply, json_t *out,
                         struct error *err) {
    const Csi__Attached *attached = reply;
    json_object_set_new(out, "PublishContext",
                        json_from_pairs(attached->publish_context, attached->n_publish_context));
    return 0;
}

static void *draft_detach(struct controller_call *call, const struct csi_instance *plugin) {
    Csi__Detach *detach = draft_message(&call->draft, &csi__detach__descriptor);
    detach->volume_id = call->args->volume->external_id;
    detach->node_id = call->args->claim->external_node_id;
    detach->secrets = draft_secrets(&call->draft, &call->args->volume->secrets, &detach->n_secrets);
    return detach;
}

static void *draft_list(struct controller_call *call, const struct csi_instance *plugin) {
    Csi__List *list = draft_message(&call->draft, &csi__list__descriptor);

    list->max_entries = (int32_t)MAX(MIN(call->args->per_page, INT32_MAX), 0);
    list->token = call->args->next_token;
    return list;
}

static json_t *volume_stub(const Csi__Volume *volume, const Csi__VolumeStatus *status) {
    const Csi__Source *source = volume->source;
    const Csi__Condition *condition = status ? status->condition : NULL;
    const struct strings nodes = {status ? status->node_ids : NULL,
                                  status ? status->n_node_ids : 0};
    json_t *stub = json_pack("{sI so so sb}", "CapacityBytes", (json_int_t)volume->capacity_bytes,
                             "VolumeContext", json_from_pairs(volume->context, volume->n_context),
                             "PublishedExternalNodeIDs", json_from_strings(&nodes), "IsAbnormal",
                             condition && condition->abnormal);
    json_set_text(stub, "ExternalID", volume->id);
    json_set_text(stub, "SnapshotID", source && source->snapshot ? source->snapshot->id : "");
    json_set_text(stub, "CloneID", source && source->volume ? source->volume->id : "");
    json_set_text(stub, "Status", condition ? condition->message : "");
    return stub;
}

static int read_volumes(const struct controller_call *call, const void *reply, json_t *out,
                        struct error *err) {
    const Csi__VolumePage *page = reply;
    json_t *stubs = json_array();
    for (size_t i = 0; i < page->n_entries; i++)
        if (page->entries[i]->volume)
            json_array_append_new(stubs,
                                  volume_stub(page->entries[i]->volume, page->entries[i]->status));
    json_object_set_new(out, "Volumes", stubs);
    json_set_text(out, "NextToken", page->next_token);
    return 0;
}

static void *draft_snapshot(struct controller_call *call, const struct csi_instance *plugin) {
    const struct csi_snapshot *snapshot = call->args->snapshot;
    struct draft *draft = &call->draft;
    Csi__CreateSnapshot *create = draft_message(draft, &csi__create_snapshot__descriptor);
    create->volume_id = snapshot->external_source_volume_id;
    create->name = snapshot->name;
    create->secrets = draft_secrets(draft, &snapshot->secrets, &create->n_secrets);
    create->parameters = draft_map(draft, &snapshot->parameters, &create->n_parameters);
    return create;
}

static json_t *encode_snapshot(const struct controller_call *call, const Csi__Snapshot *reported) {
    const struct csi_snapshot snapshot = {
        .id = reported->id,
        .name = call->args->snapshot->name,
        .plugin_id = call->args->plugin_id,
        .source_volume_id = call->args->snapshot->source_volume_id,
        .external_source_volume_id = reported->volume_id,
        .size_bytes = reported->size_bytes,
        .create_time = reported->created ? reported->created->seconds : 0,
        .is_ready = reported->ready,
    };
    return record_encode(&csi_snapshot_type, &snapshot);
}

static int read_snapshot(const struct controller_call *call, const void *reply, json_t *out,
                         struct error *err) {
    const Csi__Snapshot *snapshot = ((const Csi__SnapshotEntry *)reply)->snapshot;
    if (!snapshot)
        return error_set(err, ERR_PROTOCOL, "the plugin's reply has no snapshot");
    json_object_update_new(out, encode_snapshot(call, snapshot));
    return check_id(snapshot->id, err);
}

static void *draft_delete_snapshot(struct controller_call *call,
                                   const struct csi_instance *plugin) {
    return draft_deletion(&call->draft, call->args->snapshot->id, &call->args->snapshot->secrets);
}

static void *draft_list_snapshots(struct controller_call *call, const struct csi_instance *plugin) {
    Csi__List *list = draft_list(call, plugin);
    list->secrets = draft_secrets(&call->draft, &call->args->secrets, &list->n_secrets);
    return list;
}

static int read_snapshots(const struct controller_call *call, const void *reply, json_t *out,
                          struct error *err) {
    const Csi__SnapshotPage *page = reply;
    json_t *snapshots = json_array();
    for (size_t i = 0; i < page->n_entries; i++)
        if (page->entries[i]->snapshot)
            json_array_append_new(snapshots, encode_snapshot(call, page->entries[i]->snapshot));
    json_object_set_new(out, "Snapshots", snapshots);
    json_set_text(out, "NextToken", page->next_token);
    return 0;
}

#define CONTROLLER(name, reply) .grpc = {"/csi.v1.Controller/" name, &reply##__descriptor}

static const struct operation operations[] = {
    {CSI_CREATE_METHOD, {CONTROLLER("CreateVolume", csi__created)}, draft_create, read_created},
    {CSI_DELETE_METHOD,
     {CONTROLLER("DeleteVolume", pb__empty), .deletes = true},
     draft_delete,
     NULL},
    {CSI_VALIDATE_METHOD,
     {CONTROLLER("ValidateVolumeCapabilities", csi__validated)},
     draft_validate,
     read_validated},
    {CSI_ATTACH_METHOD,
     {CONTROLLER("ControllerPublishVolume", csi__attached)},
     draft_attach,
     read_attached},
    {CSI_DETACH_METHOD, {CONTROLLER("ControllerUnpublishVolume", pb__empty)}, draft_detach, NULL},
    {CSI_LIST_METHOD,
     {CONTROLLER("ListVolumes", csi__volume_page), .lists = true},
     draft_list,
     read_volumes},
    {CSI_CREATE_SNAPSHOT_METHOD,
     {CONTROLLER("CreateSnapshot", csi__snapshot_entry)},
     draft_snapshot,
     read_snapshot},
    {CSI_DELETE_SNAPSHOT_METHOD,
     {CONTROLLER("DeleteSnapshot", pb__empty), .deletes = true},
     draft_delete_snapshot,
     NULL},
    {CSI_LIST_SNAPSHOTS_METHOD,
     {CONTROLLER("ListSnapshots", csi__snapshot_page), .lists = true},
     draft_list_snapshots,
     read_snapshots},
};

int controller_call_read(const struct controller_call *call, const void *reply, json_t *out,
                         struct error *err) {
    const struct operation *operation = call->operation;
    if (operation->read && operation->read(call, reply, out, err) < 0)
        return -1;
    return check_size("the plugin's reply", out,
                      operation->method.lists ? MAX_PAGE_BYTES : MAX_STORED_REPLY_BYTES, err);
}

int controller_call_init(struct controller_call *call, const char *method,
                         const struct csi_args *args, struct error *err) {
    call->args = record_copy(&csi_args_type, args);
    call->args->volume = call->args->volume ?: record_new(&csi_volume_type);
    call->args->claim = call->args->claim ?: record_new(&csi_claim_type);
    call->args->snapshot = call->args->snapshot ?: record_new(&csi_snapshot_type);

    call->operation = operations;
    while (!text_equal(call->operation->name, method))
        call->operation++;
    /* To a plugin, an empty node ID means every node. */
    if (call->operation->draft == draft_detach && !*call->args->claim->external_node_id)
        return error_set(err, ERR_INVALID, "the claim names no node to detach from");
    return 0;
}

void controller_call_deinit(struct controller_call *call) {
    draft_clear(&call->draft);
    csi_args_freep(&call->args);
}

struct csi_request *controller_call_send(struct controller_call *call, const struct prober *plugin,
                                         csi_done_fn *done, void *ctx) {
    sensitive_add_volume(&call->draft.sensitive, call->args->volume);
    const void *message = call->operation->draft(call, plugin->instance);
    return csi_request_send(plugin->connection, &call->operation->method, message,
                            &call->draft.sensitive, CSI_CALL_TIMEOUT_MS, done, ctx);
}
