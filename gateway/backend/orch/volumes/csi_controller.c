/* The calls that servers make of CSI plugins, through their nodes. A controller's call goes to one
 * healthy instance after another, as the same row with "ControllerNodeID", until one gives an
 * answer that trying elsewhere would not change. */
#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/cluster/node_call.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/scheduler/csi_plugins.h"

#define CHOSEN_NODE "ControllerNodeID"
#define REASONS_BYTES 400 /* of an error's message */
#define MIN_REASON_BYTES 32

/* Only the node decodes the members that are JSON. */
struct plugin_request {
    char *plugin_id;
    char *chosen_node_id; /* empty until a node is chosen */
    json_t *volume;
    json_t *claim;
    json_t *snapshot;
    json_t *secrets;
};

static const struct field plugin_fields[] = {
    FIELD(plugin_request, plugin_id, "PluginID", FIELD_STRING),
    FIELD(plugin_request, chosen_node_id, CHOSEN_NODE, FIELD_STRING),
    FIELD(plugin_request, volume, "Volume", FIELD_JSON),
    FIELD(plugin_request, claim, "Claim", FIELD_JSON),
    FIELD(plugin_request, snapshot, "Snapshot", FIELD_JSON),
    FIELD(plugin_request, secrets, "Secrets", FIELD_JSON),
};
static const struct record_type plugin_request_type = RECORD_TYPE(plugin_request, plugin_fields);

struct search {
    struct call *call;
    struct strings nodes; /* their IDs */
    size_t tried;
    struct internal_call *attempt;
    struct strings reasons;
    bool may_have_acted;
};

static const struct plugin_request *request_of(const struct call *call) {
    return call->request;
}

static const char *operation_of(const struct call *call) {
    return strchr(call->endpoint->method, '.') + 1;
}

/* Built anew, so that no token reaches a node. */
static json_t *node_arguments(const struct call *call) {
    const struct plugin_request *request = call->request;
    return json_pack("{ss sO* sO* sO* sO* sI ss}", "PluginID", request->plugin_id, "Volume",
                     request->volume, "Claim", request->claim, "Snapshot", request->snapshot,
                     "Secrets", request->secrets, "PerPage", (json_int_t)call->options->per_page,
                     "NextToken", call->options->next_token);
}

static void send_to_node(struct call *call, const char *node_id) {
    const struct node *node = view_node(call->server->view, node_id);
    if (!node) {
        call_refuse(call, ERR_UNAVAILABLE, "Unknown node \"%s\"", node_id);
    } else if (node_call_locate(call, node->id)) {
        json_auto_t *args = node_arguments(call);
        node_call_send(call, args);
    }
}

static void search_free(void *ctx) {
    struct search *search = ctx;
    internal_call_cancel(search->attempt);
    strings_clear(&search->nodes);
    strings_clear(&search->reasons);
    free(search);
}

static void finish(struct search *search, struct answer answer) {
    struct call *call = search->call;
    struct error err;
    if (answer.err) {
        err = *answer.err;
        error_wrap(&err, "%s", operation_of(call));
        answer.err = &err;
    }
    search_free(search);
    call_answer(call, answer);
}

static void pass_over(struct search *search, const char *node_id, const char *reason) {
    strings_adopt(&search->reasons, xasprintf("node %.8s: %s", node_id, reason));
}

/* Each reason gets an equal share, so that a long one does not push out the rest. */
static char *join_reasons(const struct strings *reasons) {
    CLEANUP(strings_clear) struct strings shortened = {0};
    for (size_t i = 0; i < reasons->count; i++) {
        int share = (int)MAX(REASONS_BYTES / reasons->count, MIN_REASON_BYTES);
        strings_adopt(&shortened, xasprintf("%.*s", share - 2, reasons->items[i]));
    }
    return strings_join(&shortened, "; ");
}

static void on_attempted(void *ctx, const struct answer *answer);

static void try_next(struct search *search) {
    struct call *call = search->call;
    if (search->tried < search->nodes.count) {
        json_t *args = node_arguments(call);
        json_set_text(args, CHOSEN_NODE, search->nodes.items[search->tried]);
        search->attempt =
            internal_call_start(call->server, call->endpoint->method, args, on_attempted, search);
        return;
    }
    struct error err;
    AUTO_FREE char *reasons = join_reasons(&search->reasons);
    error_set(&err, search->may_have_acted ? ERR_UNKNOWN_OUTCOME : ERR_UNAVAILABLE,
              "no controller of plugin %s could be used: %s", request_of(call)->plugin_id,
              *reasons ? reasons : "it has none");
    finish(search, (struct answer){.err = &err});
}

static void on_attempted(void *ctx, const struct answer *answer) {
    struct search *search = ctx;
    search->attempt = NULL;
    if (!answer->err || !csi_error_may_pass(answer->err)) {
        finish(search, *answer);
        return;
    }
    search->may_have_acted |= answer->err->code == ERR_UNKNOWN_OUTCOME;
    pass_over(search, search->nodes.items[search->tried++], answer->err->message);
    try_next(search);
}

static struct search *search_new(struct call *call) {
    struct search *search = NEW(struct search);
    search->call = call;
    call->pending.cancel = search_free;
    call->pending.ctx = search;
    return search;
}

static void call_controller(struct call *call) {
    struct view *view = call->server->view;
    const char *plugin_id = request_of(call)->plugin_id;
    struct error err;
    if (*plugin_id && *request_of(call)->chosen_node_id) {
        send_to_node(call, request_of(call)->chosen_node_id);
        return;
    }
    struct search *search = search_new(call);
    if (!csi_plugin_find(view, plugin_id, &err)) {
        finish(search, (struct answer){.err = &err});
        return;
    }
    CLEANUP(csi_sites_clear)
    struct csi_sites sites = csi_sites_of(view, plugin_id, CSI_ROLE_CONTROLLER);
    for (size_t i = 0; i < sites.count; i++) {
        const char *node_id = sites.items[i].node->id;
        AUTO_FREE char *obstacle = csi_site_obstacle(sites.items[i]);
        if (obstacle)
            pass_over(search, node_id, obstacle);
        else if (!strings_contain(&search->nodes, node_id))
            strings_add(&search->nodes, node_id);
    }
    try_next(search);
}

static void on_node_answer(void *ctx, const struct answer *answer) {
    struct search *search = ctx;
    search->attempt = NULL;
    finish(search, *answer);
}

/* Goes the way of a controller's call, with the claim's node as the only choice. */
static void call_node_plugin(struct call *call) {
    const char *node_id = json_text_at(request_of(call)->claim, "NodeID");
    if (*request_of(call)->chosen_node_id) {
        send_to_node(call, request_of(call)->chosen_node_id);
    } else if (!*request_of(call)->plugin_id || !*node_id) {
        call_refuse(call, ERR_INVALID, "%s: missing %s ID", operation_of(call),
                    *request_of(call)->plugin_id ? "node" : "plugin");
    } else {
        json_t *args = node_arguments(call);
        json_set_text(args, CHOSEN_NODE, node_id);
        struct search *search = search_new(call);
        search->attempt =
            internal_call_start(call->server, call->endpoint->method, args, on_node_answer, search);
    }
}

#define ROW(name, handler)                                                                         \
    {                                                                                              \
        .method = (name), .request = &plugin_request_type, .access = ACCESS_SERVER,                \
        .timeout_ms = CSI_CALL_TIMEOUT_MS, .run = (handler)                                        \
    }

const struct endpoint csi_controller_endpoints[] = {
    ROW(CSI_ATTACH_METHOD, call_controller),
    ROW(CSI_VALIDATE_METHOD, call_controller),
    ROW(CSI_DETACH_METHOD, call_controller),
    ROW(CSI_CREATE_METHOD, call_controller),
    ROW(CSI_DELETE_METHOD, call_controller),
    ROW(CSI_LIST_METHOD, call_controller),
    ROW(CSI_CREATE_SNAPSHOT_METHOD, call_controller),
    ROW(CSI_DELETE_SNAPSHOT_METHOD, call_controller),
    ROW(CSI_LIST_SNAPSHOTS_METHOD, call_controller),
    ROW(CSI_NODE_DETACH_METHOD, call_node_plugin),
    {0},
};
