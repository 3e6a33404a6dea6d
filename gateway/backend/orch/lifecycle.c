/* Calls that a node carries out, for itself or for one of its allocations. */
#include "gateway/backend/orch/backend.h"

struct task_request {
    char *task, *task_name; /* Nomad's calls differ in what they name it */
    char *signal;
    bool all_tasks;
};

static const struct field task_fields[] = {
    FIELD(task_request, task, "Task", FIELD_STRING),
    FIELD(task_request, task_name, "TaskName", FIELD_STRING),
    FIELD(task_request, signal, "Signal", FIELD_STRING),
    FIELD(task_request, all_tasks, "AllTasks", FIELD_BOOL),
};
static const struct record_type task_request_type = RECORD_TYPE(task_request, task_fields);

/* Built anew, so that the token does not reach the node. */
static json_t *node_arguments(struct call *call, struct error *err) {
    json_t *args = call->request ? record_encode(&task_request_type, call->request) : json_object();
    json_set_text(args, "AllocID", call->options->alloc_id);
    return args;
}

const struct endpoint lifecycle_endpoints[] = {
    {
        .method = "ClientAllocations.Signal",
        .request = &task_request_type,
        .routes = {"PUT /v1/client/allocation/{AllocID}/signal"},
        .prefers_rpc = true, /* which checks the name: Nomad sends SIGINT for "HUP" */
        .access = ACCESS_CAPABILITY,
        .needs = CAP_ALLOC_LIFECYCLE,
        .finds = FINDS_ALLOC,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientAllocations.Restart",
        .request = &task_request_type,
        .routes = {"PUT /v1/client/allocation/{AllocID}/restart"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_ALLOC_LIFECYCLE,
        .finds = FINDS_ALLOC,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientAllocations.Stats",
        .request = &task_request_type,
        .routes = {"GET /v1/client/allocation/{AllocID}/stats"},
        .reply_key = "Stats",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_ALLOC,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientAllocations.Checks",
        .routes = {"GET /v1/client/allocation/{AllocID}/checks"},
        .reply_key = "Results",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_ALLOC,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientAllocations.GarbageCollect",
        .routes = {"GET /v1/client/allocation/{AllocID}/gc",
                   "PUT /v1/client/allocation/{AllocID}/gc"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_SUBMIT_JOB,
        .finds = FINDS_ALLOC,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientAllocations.GarbageCollectAll",
        .routes = {"GET /v1/client/gc", "PUT /v1/client/gc"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_WRITE,
        .finds = FINDS_NODE,
        .ask_node = node_arguments,
    },
    {
        .method = "ClientStats.Stats",
        .routes = {"GET /v1/client/stats"},
        .reply_key = "HostStats",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_READ,
        .finds = FINDS_NODE,
        .ask_node = node_arguments,
    },
    {0},
};
