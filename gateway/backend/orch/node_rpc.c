/* The calls that nodes make. Nothing that a node says is trusted, and an allocation of another node
 * is treated like one that does not exist. */
#include "base/clock.h"
#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/legacy_link.h"
#include "gateway/backend/orch/node_sessions.h"
#include "gateway/cluster/node_links.h"
#include "gateway/scheduler/node_leftovers.h"
#include "rpc/peer.h"

#define MIN_SECRET_BYTES 16
#define MAX_FETCHED_ALLOCS 64
#define MAX_REPORTED_ALLOCS 32
#define MAX_EVENT_TYPE_BYTES 64
#define MAX_MESSAGE_BYTES 1024
#define MAX_REPORT_BYTES (40 * KIB) /* so that a full call fits one write */

struct register_request {
    json_t *node;
    char *secret;
    struct strings session_ids;
};

static const struct field register_fields[] = {
    FIELD(register_request, node, "Node", FIELD_JSON),
    FIELD(register_request, secret, "SecretID", FIELD_STRING),
    FIELD(register_request, session_ids, "Sessions", FIELD_STRINGS),
};
static const struct record_type register_request_type =
    RECORD_TYPE(register_request, register_fields);

struct fetch_request {
    struct strings alloc_ids;
};

static const struct field fetch_fields[] = {
    FIELD(fetch_request, alloc_ids, "AllocIDs", FIELD_STRINGS),
};
static const struct record_type fetch_request_type = RECORD_TYPE(fetch_request, fetch_fields);

struct report_request {
    json_t *reports;
};

static const struct field report_fields[] = {
    FIELD(report_request, reports, "Alloc", FIELD_JSON),
};
static const struct record_type report_request_type = RECORD_TYPE(report_request, report_fields);

static int check_identity(const struct call *call, const struct node *node, struct error *err) {
    const struct node *known = view_node(call->server->view, node->id);
    if (known && !text_equal(known->secret_hash, node->secret_hash))
        return error_set(err, ERR_DENIED, "node %s is registered with another secret", node->id);
    const char *bound = node_links_node_id(call->server->node_links, call->caller.peer);
    if (bound && !text_equal(bound, node->id))
        return error_set(err, ERR_DENIED, "this link belongs to node %s", bound);
    return 0;
}

static struct node *admit_node(const struct call *call, struct error *err) {
    const struct register_request *request = call->request;
    CLEANUP(node_freep) struct node *node = record_decode(&node_type, request->node, err);
    if (!node || node_validate(node, err) < 0) {
        error_wrap(err, "Node");
        return NULL;
    }
    if (strlen(request->secret) < MIN_SECRET_BYTES) {
        error_set(err, ERR_INVALID, "SecretID must have at least %d bytes", MIN_SECRET_BYTES);
        return NULL;
    }
    free(node->secret_hash);
    node->secret_hash = secret_hash(request->secret);
    node->status = NODE_READY;
    const struct node *known = view_node(call->server->view, node->id);
    record_free(&drain_type, node->drain);
    node->drain = known && known->drain ? record_copy(&drain_type, known->drain) : NULL;
    node->is_ineligible = known && known->is_ineligible;
    node->was_drain_cancelled = known && known->was_drain_cancelled;
    return check_identity(call, node, err) < 0 ? NULL : TAKE(node);
}

static json_t *register_node(struct call *call, struct txn *txn, struct error *err) {
    CLEANUP(node_freep) struct node *node = admit_node(call, err);
    if (!node)
        return NULL;
    const struct node *known = view_node(call->server->view, node->id);
    bool was_ready = known && known->status == NODE_READY;
    node->status_updated_at = was_ready ? known->status_updated_at : clock_now_ns() / SECOND_NS;
    if (known)
        node->stamp = known->stamp;
    /* A node that only links again wakes nobody. While the store is full, a known node links as it
     * was, and sends its description again with Node.Update until that is stored. */
    bool is_same = known && record_equal(&node_type, known, node);
    bool is_deferred = known && !is_same && !call->node_id && view_is_full(call->server->view);
    if (is_same || is_deferred)
        txn_depend(txn, &node_table, known);
    else
        txn_put(txn, &node_table, node);
    return json_pack("{ss sI sb}", "NodeID", node->id, "Protocol", (json_int_t)node->protocol,
                     "Deferred", is_deferred);
}

/* The ID and the protocol come from the result: the arguments could spell a key in two ways, each
 * with its own value, and the stored node is out of date if the result is "Deferred". */
static void bind_link(struct call *call, json_t *result, int64_t revision) {
    const struct register_request *request = call->request;
    const char *id = json_text_at(result, "NodeID");
    struct rpc_peer *older = node_links_peer(call->server->node_links, id);
    node_links_bind(call->server->node_links, id, call->caller.peer);
    legacy_link_reset(call->backend, id, json_int_at(result, "Protocol"),
                      json_bool_at(result, "Deferred"));
    node_sessions_linked(call->backend, id, &request->session_ids);
    if (older && older != call->caller.peer)
        rpc_peer_fail(older, ERR_CONFLICT, "its node has linked again, or has a twin");
}

static void add_entry(json_t *allocs, const char *id, const char *desired,
                      enum client_status status) {
    json_object_set_new(
        allocs, id,
        json_pack("{ss ss}", "DesiredStatus", desired, "ClientStatus", client_status_name(status)));
}

static void add_unknown_allocs(const struct call *call, json_t *allocs) {
    json_auto_t *unknown = unknown_allocs_of(call->server->view, call->node_id);
    const char *id;
    json_t *summary;
    json_object_foreach (unknown, id, summary)
        add_entry(allocs, id, desired_status_name(DESIRED_RUN), CLIENT_RUNNING);
}

static void add_destroy_orders(const struct call *call, json_t *allocs) {
    AUTO_FREE char *orders = destroy_orders_of(call->node_id);
    VIEW_EACH (struct marker, order, call->server->view, orders)
        add_entry(allocs, order->value, DESIRED_DESTROY, CLIENT_COMPLETE);
}

static json_t *list_allocs(struct call *call, struct error *err) {
    struct legacy_link *legacy = legacy_link_of(call);
    json_auto_t *allocs = json_object();
    if (legacy && legacy_link_allow_list(legacy, call, err) < 0)
        return NULL;
    if (legacy)
        add_unknown_allocs(call, allocs);
    else
        add_destroy_orders(call, allocs);
    /* A node stops what is lost, so an allocation about to be revived shows as pending. */
    AUTO_FREE char *prefix = allocs_of_node(call->node_id);
    VIEW_EACH (struct alloc, alloc, call->server->view, prefix)
        add_entry(allocs, alloc->id, desired_status_name(alloc->desired),
                  alloc_may_return(alloc) ? CLIENT_PENDING : alloc->status);
    return TAKE(allocs);
}

static const struct alloc *own_alloc(const struct call *call, const char *id) {
    const struct alloc *alloc = view_alloc(call->server->view, id);
    return alloc && text_equal(alloc->node_id, call->node_id) ? alloc : NULL;
}

static json_t *fetch_allocs(struct call *call, struct error *err) {
    const struct fetch_request *request = call->request;
    if (request->alloc_ids.count > MAX_FETCHED_ALLOCS)
        return refuse(err, ERR_INVALID, "AllocIDs must be a list of at most %d",
                      MAX_FETCHED_ALLOCS);
    json_t *allocs = json_array();
    VEC_EACH (char, id, &request->alloc_ids) {
        const struct alloc *alloc = own_alloc(call, id);
        const struct job *job = alloc ? view_job_of(call->server->view, alloc) : NULL;
        if (!job)
            continue;
        json_t *entry = record_encode(&alloc_type, alloc);
        json_object_set_new(entry, "Job", record_encode(&job_type, job));
        json_array_append_new(allocs, entry);
    }
    return allocs;
}

static void shorten(char *text, size_t limit) {
    AUTO_FREE char *whole = xstrdup(text);
    text_copy(text, MIN(strlen(whole), limit) + 1, whole);
}

static void keep_newest_events(struct alloc *report, size_t count) {
    VEC_EACH (struct task_state, state, &report->task_states) {
        struct vec newest = {0};
        for (size_t i = 0; i < state->events.count; i++) {
            struct task_event *event = state->events.items[i];
            if (i + count < state->events.count) {
                record_free(&task_event_type, event);
                continue;
            }
            shorten(event->type, MAX_EVENT_TYPE_BYTES);
            shorten(event->message, MAX_MESSAGE_BYTES);
            vec_push(&newest, event);
        }
        vec_clear(&state->events);
        state->events = newest;
    }
}

static void keep_tasks_of(struct alloc *report, const struct group *group) {
    struct vec known = {0};
    VEC_EACH (struct task_state, state, &report->task_states)
        if (group && group_task(group, state->name))
            vec_push(&known, state);
        else
            record_free(&task_state_type, state);
    vec_clear(&report->task_states);
    report->task_states = known;
}

static size_t encoded_size(const struct alloc *alloc) {
    json_auto_t *json = record_encode(&alloc_type, alloc);
    return json_dumpb(json, NULL, 0, JSON_COMPACT);
}

/* Cuts instead of refusing: the status must arrive, however long a driver's message is. */
static void trim_report(struct alloc *report, const struct group *group) {
    shorten(report->status_description, MAX_MESSAGE_BYTES);
    keep_tasks_of(report, group);
    size_t events = MAX_TASK_EVENTS;
    do
        keep_newest_events(report, events);
    while (events-- && encoded_size(report) > MAX_REPORT_BYTES);
}

/* A restart between two reports shows only in its count. */
static int64_t running_since(const struct alloc *alloc, const struct alloc *report,
                             const struct group *group) {
    bool is_unbroken = alloc->running_since_ns;
    VEC_EACH (const struct task, task, &group->tasks) {
        const struct task_state *state = alloc_task_state(report, task->name),
                                *earlier = alloc_task_state(alloc, task->name);
        if (!state || state->failed || (task_is_lasting(task) && state->phase != TASK_RUNNING))
            return 0;
        is_unbroken &= earlier && earlier->restarts == state->restarts;
    }
    return is_unbroken ? alloc->running_since_ns : clock_now_ns();
}

static void take_report(struct view *view, const struct alloc *alloc, struct alloc *report,
                        bool awaits_checks, struct txn *txn) {
    const struct job *job = view_job_of(view, alloc);
    const struct group *group = job ? job_group(job, alloc->group) : NULL;
    trim_report(report, group);
    struct alloc updated = *alloc;
    updated.task_states = report->task_states;
    if (group && alloc_awaits_health(alloc)) {
        updated.running_since_ns = running_since(alloc, report, group);
        updated.passing_since_ns =
            awaits_checks || !updated.running_since_ns
                ? 0
                : MAX(alloc->passing_since_ns ?: clock_now_ns(), updated.running_since_ns);
    }
    /* An end is final, since a replacement may be running. Only servers call anything lost. */
    if (!alloc_is_finished(alloc)) {
        updated.status = report->status == CLIENT_LOST ? CLIENT_FAILED : report->status;
        updated.status_description = report->status_description;
    }
    if (record_equal(&alloc_type, alloc, &updated))
        return;
    if (!alloc_is_finished(alloc))
        updated.modify_time_ns = clock_now_ns();
    txn_put(txn, &alloc_table, &updated);
}

static json_t *update_allocs(struct call *call, struct txn *txn, struct error *err) {
    json_t *reports = ((const struct report_request *)call->request)->reports, *json;
    if (!json_is_array(reports) || json_array_size(reports) > MAX_REPORTED_ALLOCS)
        return refuse(err, ERR_INVALID, "Alloc must be a list of at most %d", MAX_REPORTED_ALLOCS);
    struct view *view = call->server->view;
    struct legacy_link *legacy = legacy_link_of(call);
    size_t i, unknown = unknown_allocs_count(view, call->node_id);
    bool all_fit = true;
    json_array_foreach (reports, i, json) {
        CLEANUP(alloc_freep) struct alloc *report = record_decode(&alloc_type, json, err);
        if (!report) {
            error_wrap(err, "Alloc: item %zu", i + 1);
            return NULL;
        }
        const struct alloc *alloc = own_alloc(call, report->id);
        if (json_bool_at(json, "Destroyed"))
            destroy_order_complete(view, txn, call->node_id, report->id);
        else if (alloc)
            take_report(view, alloc, report, json_bool_at(json, "AwaitsChecks"), txn);
        else if (!legacy || !legacy_link_is_destroying(legacy, call, report->id))
            all_fit &= unknown_alloc_note(view, txn, call->node_id, report, &unknown);
    }
    if (legacy)
        legacy_link_reported(legacy, call, all_fit, txn);
    return json_object();
}

static void on_allocs_updated(struct call *call, json_t *result, int64_t revision) {
    const struct report_request *request = call->request;
    struct legacy_link *legacy = legacy_link_of(call);
    bool is_full = json_array_size(request->reports) == MAX_REPORTED_ALLOCS;
    if (legacy)
        legacy_link_written(legacy, is_full);
}

const struct endpoint node_rpc_endpoints[] = {
    {.method = "Node.Register",
     .request = &register_request_type,
     .access = ACCESS_NODE_CERT,
     .write = register_node,
     .written = bind_link},
    {.method = "Node.Update",
     .request = &register_request_type,
     .access = ACCESS_NODE,
     .write = register_node},
    {.method = "Node.GetClientAllocs",
     .reply_key = "Allocs",
     .access = ACCESS_NODE,
     .read = list_allocs},
    {.method = "Alloc.GetAllocs",
     .request = &fetch_request_type,
     .reply_key = "Allocs",
     .access = ACCESS_NODE,
     .read = fetch_allocs},
    {.method = "Node.UpdateAlloc",
     .request = &report_request_type,
     .access = ACCESS_NODE,
     .write = update_allocs,
     .written = on_allocs_updated},
    {0},
};
