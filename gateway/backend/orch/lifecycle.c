/* Calls that an allocation's node carries out, and the collection of garbage. */
#include "gateway/backend/orch/system_gc.h"
#include "gateway/core/handler.h"

/* Built anew, so that the token does not reach the node. */
static json_t *node_arguments(struct call *call, struct error *err) {
    static const struct {
        const char *key;
        bool is_flag;
    } passed[] = {{"AllocID", false},
                  {"Task", false},
                  {"TaskName", false},
                  {"Signal", false},
                  {"AllTasks", true}};
    json_auto_t *args = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(passed); i++) {
        json_t *value = json_object_get(call->args, passed[i].key);
        if (!value || json_is_null(value))
            continue;
        /* A task that is not understood must not come to mean all of them. */
        if (passed[i].is_flag ? !json_is_boolean(value) : !json_is_string(value))
            return refuse(err, ERR_INVALID, "%s must be %s", passed[i].key,
                          passed[i].is_flag ? "true or false" : "a string");
        json_object_set(args, passed[i].key, value);
    }
    return TAKE(args);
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
    {
        .method = "ClientStats.Stats",
        .routes = {"GET /v1/client/stats"},
        .reply_key = "HostStats",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_READ,
        .finds = TARGET_NODE,
        .node_protocol = 2,
        .ask_node = node_arguments,
    },
    {
        .method = "System.GarbageCollect",
        .routes = {"PUT /v1/system/gc"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .run = system_gc,
    },
    {0},
};
