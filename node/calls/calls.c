#include "node/calls/calls.h"

#include "base/text.h"
#include "model/exec/file_query.h"
#include "model/exec/log_query.h"
#include "model/volume/host_volume.h"
#include "node/storage/csi/controller.h"
#include "stream/log_feed.h"
#include "stream/native.h"

static const struct field alloc_args_fields[] = {
    FIELD(alloc_args, alloc_id, "AllocID", FIELD_STRING),
    FIELD(alloc_args, task, "Task", FIELD_STRING),
};
static const struct record_type alloc_args_type = RECORD_TYPE(alloc_args, alloc_args_fields);

static const struct field signal_args_fields[] = {
    FIELD(signal_args, alloc_id, "AllocID", FIELD_STRING),
    FIELD(signal_args, task, "Task", FIELD_STRING),
    FIELD(signal_args, signal, "Signal", FIELD_STRING),
};
static const struct record_type signal_args_type = RECORD_TYPE(signal_args, signal_args_fields);

static const struct field restart_args_fields[] = {
    FIELD(restart_args, alloc_id, "AllocID", FIELD_STRING),
    FIELD(restart_args, task_name, "TaskName", FIELD_STRING),
    FIELD(restart_args, task, "Task", FIELD_STRING),
    FIELD(restart_args, all_tasks, "AllTasks", FIELD_BOOL),
};
static const struct record_type restart_args_type = RECORD_TYPE(restart_args, restart_args_fields);

static const struct field exec_args_fields[] = {
    FIELD(exec_args, order, "Order", FIELD_RECORD, .type = &session_order_type),
    FIELD(exec_args, spec, "Spec", FIELD_RECORD, .type = &exec_spec_type),
};
static const struct record_type exec_args_type = RECORD_TYPE(exec_args, exec_args_fields);

static const struct field volume_args_fields[] = {
    FIELD(volume_args, volume, "Volume", FIELD_RECORD, .type = &host_volume_type),
    FIELD(volume_args, replaces_namesake, "ReplacesNamesake", FIELD_BOOL),
};
static const struct record_type volume_args_type = RECORD_TYPE(volume_args, volume_args_fields);

/* On the wire, the fields of both records are side by side in one map. */
static void *decode_exec(const json_t *json, struct error *err) {
    json_auto_t *both = json_pack("{sO sO}", "Order", json, "Spec", json);
    return record_decode(&exec_args_type, both, err);
}

static void *decode_logs(const json_t *json, struct error *err) {
    return log_query_read(json, err);
}

struct node_call {
    const char *method;
    const struct record_type *args; /* NULL if it takes none */
    /* Exactly one of these two. */
    node_unary_fn *unary;
    node_stream_fn *stream;
    /* Optional: makes the record, in place of record_decode. */
    void *(*decode)(const json_t *json, struct error *err);
};

static const struct node_call calls[] = {
    {"ClientAllocations.Signal", &signal_args_type, .unary = node_handle_signal},
    {"ClientAllocations.Restart", &restart_args_type, .unary = node_handle_restart},
    {"ClientAllocations.Stats", &alloc_args_type, .unary = node_handle_alloc_stats},
    {"ClientAllocations.GarbageCollect", &alloc_args_type, .unary = node_handle_collect},
    {"ClientAllocations.GarbageCollectAll", .unary = node_handle_collect_all},
    {"ClientStats.Stats", .unary = node_handle_node_stats},
    {EXEC_METHOD, &exec_args_type, .stream = node_handle_exec_start, .decode = decode_exec},
    {"ClientAllocations.Checks", &alloc_args_type, .unary = node_handle_checks},
    {ATTACH_METHOD, &attach_order_type, .stream = node_handle_exec_attach},
    {LOGS_METHOD, &log_query_type, .stream = node_handle_logs, .decode = decode_logs},
    {FILES_LIST_METHOD, &file_query_type, .unary = node_handle_file_inquiry},
    {FILES_STAT_METHOD, &file_query_type, .unary = node_handle_file_inquiry},
    {FILES_READ_METHOD, &file_query_type, .stream = node_handle_file},
    {FILES_STREAM_METHOD, &file_query_type, .stream = node_handle_file},
    {HOST_VOLUME_CREATE_METHOD, &volume_args_type, .unary = node_handle_volume_create},
    {HOST_VOLUME_REGISTER_METHOD, &volume_args_type, .unary = node_handle_volume_register},
    {HOST_VOLUME_DELETE_METHOD, &volume_args_type, .unary = node_handle_volume_delete},
    {CSI_ATTACH_METHOD, &csi_args_type, .unary = node_handle_csi_controller},
    {CSI_DETACH_METHOD, &csi_args_type, .unary = node_handle_csi_controller},
    {CSI_VALIDATE_METHOD, &csi_args_type, .unary = node_handle_csi_controller},
    {CSI_CREATE_METHOD, &csi_args_type, .unary = node_handle_csi_controller},
    {CSI_DELETE_METHOD, &csi_args_type, .unary = node_handle_csi_controller},
    {CSI_LIST_METHOD, &csi_args_type, .unary = node_handle_csi_controller},
    {CSI_CREATE_SNAPSHOT_METHOD, &csi_args_type, .unary = node_handle_csi_controller},
    {CSI_DELETE_SNAPSHOT_METHOD, &csi_args_type, .unary = node_handle_csi_controller},
    {CSI_LIST_SNAPSHOTS_METHOD, &csi_args_type, .unary = node_handle_csi_controller},
    {CSI_NODE_DETACH_METHOD, &csi_args_type, .unary = node_handle_csi_node_detach},
};

static const struct node_call *find_call(const char *method) {
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
        if (text_equal(calls[i].method, method))
            return &calls[i];
    return NULL;
}

static void *decode_args(const struct node_call *call, const json_t *json, struct error *err) {
    return call->decode ? call->decode(json, err) : record_decode(call->args, json, err);
}

void node_serve_call(struct node_context *node, struct rpc_request *request) {
    const struct node_call *call = find_call(request->method);
    struct error err;
    void *args = NULL;
    if (!call || !call->unary)
        rpc_fail_unknown_method(request);
    else if (call->args && !(args = decode_args(call, request->args, &err)))
        rpc_fail(request, &err);
    else
        call->unary(node, request, args);
    if (args)
        record_free(call->args, args);
}

bool node_has_stream(const char *method) {
    const struct node_call *call = find_call(method);
    return call && call->stream;
}

void node_serve_stream(struct node_context *node, const struct rpc_request *request,
                       struct channel *stream) {
    const struct node_call *call = find_call(request->method);
    struct frame_stream *caller = frame_stream_on_rpc_stream(stream);
    struct error err;
    void *args = decode_args(call, request->args, &err);
    if (args)
        call->stream(node, caller, args);
    else
        frame_stream_fail(caller, &err);
    record_free(call->args, args);
}
