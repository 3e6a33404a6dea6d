#include "node/calls/calls.h"

#include "base/text.h"
#include "model/volume/host_volume.h"
#include "stream/log_feed.h"

static const struct node_call calls[] = {
    {"ClientAllocations.Signal", .unary = call_signal},
    {"ClientAllocations.Restart", .unary = call_restart},
    {"ClientAllocations.Stats", .unary = call_alloc_stats},
    {"ClientAllocations.GarbageCollect", .unary = call_collect},
    {"ClientAllocations.GarbageCollectAll", .unary = call_collect_all},
    {"ClientStats.Stats", .unary = call_node_stats},
    {EXEC_METHOD, .stream = call_exec_start},
    {"ClientAllocations.Checks", .unary = call_checks},
    {ATTACH_METHOD, .stream = call_exec_attach},
    {LOGS_METHOD, .stream = call_logs},
    {HOST_VOLUME_CREATE_METHOD, .unary = call_volume_create},
    {HOST_VOLUME_REGISTER_METHOD, .unary = call_volume_register},
    {HOST_VOLUME_DELETE_METHOD, .unary = call_volume_delete},
    {CSI_ATTACH_METHOD, .unary = call_csi_controller},
    {CSI_DETACH_METHOD, .unary = call_csi_controller},
    {CSI_VALIDATE_METHOD, .unary = call_csi_controller},
    {CSI_CREATE_METHOD, .unary = call_csi_controller},
    {CSI_DELETE_METHOD, .unary = call_csi_controller},
    {CSI_LIST_METHOD, .unary = call_csi_controller},
    {CSI_CREATE_SNAPSHOT_METHOD, .unary = call_csi_controller},
    {CSI_DELETE_SNAPSHOT_METHOD, .unary = call_csi_controller},
    {CSI_LIST_SNAPSHOTS_METHOD, .unary = call_csi_controller},
    {CSI_NODE_DETACH_METHOD, .unary = call_csi_node_detach},
};

const struct node_call *node_call_named(const char *method) {
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
        if (text_equal(calls[i].method, method))
            return &calls[i];
    return NULL;
}
