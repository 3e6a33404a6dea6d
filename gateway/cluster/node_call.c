#include "gateway/cluster/node_call.h"

#include "gateway/cluster/link_holder.h"
#include "gateway/cluster/node_links.h"
#include "gateway/core/endpoint.h"
#include "rpc/call.h"

#define ANSWER_TIMEOUT_MS 20000

static int check_node(const struct call *call, const char *id, const struct node *node,
                      int64_t protocol, struct error *err) {
    if (!node)
        return error_set(err, ERR_NOT_FOUND, "Unknown node \"%s\"", id);
    if (node->protocol >= protocol)
        return 0;
    return error_set(err, ERR_UNSUPPORTED,
                     "node %s is too old for %s: it runs orch %s (protocol %jd), and this server "
                     "runs orch " ORCH_VERSION " and needs protocol %jd",
                     node->name, call->endpoint->method, node->version, (intmax_t)node->protocol,
                     (intmax_t)protocol);
}

bool node_call_find_link(struct call *call, const char *node_id, int64_t protocol) {
    const struct node *node = view_node(call->server->view, node_id);
    struct error err;
    if (check_node(call, node_id, node, protocol, &err) < 0) {
        call_fail(call, &err);
        return false;
    }
    call->node_link = node_links_peer(call->server->node_links, node->id);
    if (call->node_link)
        return true;
    if (call->new_session) /* the holder must not pick another of the job's */
        json_set_text(call->args, "AllocID", call->target->alloc_id);
    forward_to_link_holder(call, node->id);
    return false;
}

static void on_reply(void *ctx, json_t *reply, const struct error *err) {
    struct call *call = ctx;
    const char *key = call->endpoint->reply_key;
    json_t *result = key ? json_object_get(reply, key) : reply;
    call_answer(call, (struct answer){err, .result = result ? result : json_null()});
}

static void on_cancel(void *ctx) {
    rpc_call_cancel(ctx);
}

void node_call_send(struct call *call, json_t *args) {
    call->pending.cancel = on_cancel;
    call->pending.ctx = rpc_call(call->node_link, call->endpoint->method, args,
                                 ANSWER_TIMEOUT_MS + call->endpoint->timeout_ms, on_reply, call);
}

void node_call_ask(struct call *call) {
    struct error err;
    json_auto_t *args = call->endpoint->ask_node(call, &err);
    if (args)
        node_call_send(call, args);
    else
        call_fail(call, &err);
}
