#include "base/clock.h"
#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/render.h"
#include "gateway/cluster/members.h"
#include "gateway/scheduler/node_leftovers.h"

#define MAX_DRAIN_NS (HOUR_NS * 24 * 365)

struct drain_request {
    struct drain *drain; /* NULL ends it */
    bool marks_eligible;
};

static const struct field drain_fields[] = {
    FIELD(drain_request, drain, "DrainSpec", FIELD_RECORD, .type = &drain_type),
    FIELD(drain_request, marks_eligible, "MarkEligible", FIELD_BOOL),
};
static const struct record_type drain_request_type = RECORD_TYPE(drain_request, drain_fields);

struct eligibility_request {
    char *eligibility;
};

static const struct field eligibility_fields[] = {
    FIELD(eligibility_request, eligibility, "Eligibility", FIELD_STRING),
};
static const struct record_type eligibility_request_type =
    RECORD_TYPE(eligibility_request, eligibility_fields);

static char *nodes_with_prefix(const struct call *call) {
    return call_prefix(call, &node_table);
}

/* An allocation's job is shown only to callers who may read jobs in its namespace. */
static json_t *render_unknown_allocs(const struct call *call) {
    static const char *const public_keys[] = {"ID", "ClientStatus", NULL};
    json_auto_t *summaries = unknown_allocs_of(call->server->view, call->node->id);
    json_t *list = json_array(), *summary;
    const char *id;
    json_object_foreach (summaries, id, summary) {
        bool is_readable = call_allows(call, CAP_READ_JOB, json_text_at(summary, "Namespace"));
        json_array_append_new(list, is_readable ? json_incref(summary)
                                                : render_part(summary, public_keys));
    }
    return list;
}

static json_t *purge_unknown_alloc(struct call *call, struct txn *txn, struct error *err) {
    const char *id = call->options->alloc_id;
    return unknown_alloc_purge(call->server->view, txn, call->node->id, id, err) < 0
               ? NULL
               : json_object();
}

/* `node` borrows from the stored one. */
static json_t *put_node(const struct call *call, struct txn *txn, const struct node *node,
                        struct error *err) {
    if (members_check_protocol(call->server->view, ROLLOUTS_SERVER_PROTOCOL,
                               "drains and eligibility", err) < 0)
        return NULL;
    txn_put(txn, &node_table, node);
    return json_object();
}

static json_t *update_drain(struct call *call, struct txn *txn, struct error *err) {
    const struct drain_request *request = call->request;
    struct node node = *call->node;
    if (!request->drain) {
        node.was_drain_cancelled |= node.drain != NULL;
        node.drain = NULL;
        node.is_ineligible &= !request->marks_eligible;
        return put_node(call, txn, &node, err);
    }
    struct drain drain = *request->drain;
    if (drain.deadline_ns > MAX_DRAIN_NS)
        return refuse(err, ERR_INVALID, "a drain's deadline is at most a year");
    int64_t now_ns = clock_now_ns();
    drain.started_at_ns = node.drain ? node.drain->started_at_ns : now_ns;
    drain.force_at_ns = drain.deadline_ns ? now_ns + MAX(drain.deadline_ns, 0) : 0;
    node.drain = &drain;
    node.is_ineligible = true;
    node.was_drain_cancelled = false;
    return put_node(call, txn, &node, err);
}

static json_t *update_eligibility(struct call *call, struct txn *txn, struct error *err) {
    const char *eligibility = ((const struct eligibility_request *)call->request)->eligibility;
    struct node node = *call->node;
    node.is_ineligible = text_equal(eligibility, "ineligible");
    if (!node.is_ineligible && !text_equal(eligibility, "eligible"))
        return refuse(err, ERR_INVALID, "Eligibility must be \"eligible\" or \"ineligible\"");
    if (!node.is_ineligible && node.drain)
        return refuse(err, ERR_INVALID, "a node cannot be made eligible while it is draining");
    return put_node(call, txn, &node, err);
}

static void node_written(struct call *call, json_t *result, int64_t revision) {
    json_object_set_new(result, "NodeModifyIndex", json_integer(revision));
    json_object_set_new(result, "Index", json_integer(revision));
}

static json_t *get_node(struct call *call, struct error *err) {
    json_t *json = render_node(call->node);
    json_object_set_new(json, "UnknownAllocations", render_unknown_allocs(call));
    AUTO_FREE char *prefix = host_volumes_of_node(call->node->id);
    VIEW_EACH (struct host_volume, volume, call->server->view, prefix)
        if (*volume->host_path)
            json_object_set_new(json_object_get(json, "HostVolumes"), volume->name,
                                json_pack("{ss ss ss sb}", "ID", volume->id, "Name", volume->name,
                                          "Path", volume->host_path, "ReadOnly", false));
    return json;
}

static char *allocs_of_named_node(const struct call *call) {
    return allocs_of_node(call->options->node_id);
}

/* Allocations of every namespace that the caller may read, whichever the request names. */
static json_t *render_if_readable(const struct call *call, const void *record) {
    const struct alloc *alloc = record;
    return call_allows(call, CAP_READ_JOB, alloc->namespace) ? render_alloc(call, alloc) : NULL;
}

static const struct listing nodes = {nodes_with_prefix, NULL, render_node_stub};
static const struct listing node_allocs = {allocs_of_named_node, NULL, render_if_readable};

const struct endpoint node_endpoints[] = {
    {
        .method = "Node.List",
        .routes = {"GET /v1/nodes"},
        .reply_key = "Nodes",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_READ,
        .list = &nodes,
    },
    {
        .method = "Node.GetNode",
        .routes = {"GET /v1/node/{NodeID}"},
        .reply_key = "Node",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_READ,
        .finds = FINDS_NODE,
        .read = get_node,
    },
    {
        .method = "Node.GetAllocs",
        .routes = {"GET /v1/node/{NodeID}/allocations"},
        .reply_key = "Allocs",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_READ,
        .list = &node_allocs,
    },
    {
        .method = "Node.UpdateDrain",
        .request = &drain_request_type,
        .routes = {"PUT /v1/node/{NodeID}/drain"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_WRITE,
        .finds = FINDS_NODE,
        .write = update_drain,
        .written = node_written,
    },
    {
        .method = "Node.UpdateEligibility",
        .request = &eligibility_request_type,
        .routes = {"PUT /v1/node/{NodeID}/eligibility"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_WRITE,
        .finds = FINDS_NODE,
        .write = update_eligibility,
        .written = node_written,
    },
    {
        /* Nothing vouches for the namespace of an unknown allocation. */
        .method = "Node.PurgeUnknownAlloc",
        .routes = {"DELETE /v1/node/{NodeID}/unknown-allocation/{AllocID}"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .finds = FINDS_NODE,
        .write = purge_unknown_alloc,
    },
    {0},
};
