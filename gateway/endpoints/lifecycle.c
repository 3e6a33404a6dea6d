/* Calls that an allocation's node carries out. */
#include "gateway/endpoints/common.h"

/* Built anew, so that the token does not reach the node. */
static json_t *node_arguments(struct call *call, struct error *err) {
    static const char *const passed[] = {"AllocID", "Task", "TaskName", "AllTasks", "Signal"};
    json_t *args = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(passed); i++)
        json_object_set(args, passed[i], json_object_get(call->args, passed[i]));
    return args;
}

const struct endpoint lifecycle_endpoints[] = {
    {
        .method = "ClientAllocations.Signal",
        .routes = {"PUT /v1/client/allocation/{AllocID}/signal"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_ALLOC_LIFECYCLE,
        .finds = TARGET_ALLOC,
        .node_protocol = 2,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientAllocations.Restart",
        .routes = {"PUT /v1/client/allocation/{AllocID}/restart"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_ALLOC_LIFECYCLE,
        .finds = TARGET_ALLOC,
        .node_protocol = 2,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientAllocations.Stats",
        .routes = {"GET /v1/client/allocation/{AllocID}/stats"},
        .reply_key = "Stats",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = TARGET_ALLOC,
        .node_protocol = 2,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientAllocations.Checks",
        .routes = {"GET /v1/client/allocation/{AllocID}/checks"},
        .reply_key = "Results",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = TARGET_ALLOC,
        .node_protocol = 2,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientAllocations.GarbageCollect",
        .routes = {"GET /v1/client/allocation/{AllocID}/gc",
                   "PUT /v1/client/allocation/{AllocID}/gc"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_SUBMIT_JOB,
        .finds = TARGET_ALLOC,
        .node_protocol = 2,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientAllocations.GarbageCollectAll",
        .routes = {"GET /v1/client/gc", "PUT /v1/client/gc"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_WRITE,
        .finds = TARGET_NODE,
        .node_protocol = 2,
        .ask_node = node_arguments,
    },
    {0},
};
