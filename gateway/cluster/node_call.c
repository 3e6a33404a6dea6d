#include "gateway/cluster/node_call.h"

#include "base/text.h"
#include "gateway/cluster/forward.h"
#include "gateway/cluster/members.h"
#include "gateway/cluster/node_links.h"
#include "gateway/core/endpoint.h"
#include "rpc/call.h"

#define ASK_TIMEOUT_MS 3000
#define ANSWER_TIMEOUT_MS 20000

/* The search for the server of this region that holds a node's link. */

enum search_state {
    SEARCH_DIALING_RECORDED, /* the server that the store names */
    SEARCH_ASKING_PEERS,
    SEARCH_DIALING_CLAIMANT, /* the first server that has said that it holds the link */
};

struct search {
    struct call *call;
    enum search_state state;
    char *node_id;
    struct rpc_connect *connect;
    struct vec questions;
    struct timer deadline;
};

struct question {
    struct search *search;
    char *server_id;
    struct rpc_pool_call *outgoing;
};

static void question_free(struct question *question) {
    rpc_pool_call_cancel(question->outgoing);
    free(question->server_id);
    free(question);
}

static void stop_asking(struct search *search) {
    VEC_EACH (struct question, question, &search->questions)
        question_free(question);
    vec_clear(&search->questions);
    timer_stop(&search->deadline);
}

static void search_free(void *ctx) {
    struct search *search = ctx;
    stop_asking(search);
    rpc_connect_cancel(search->connect);
    free(search->node_id);
    free_later(search);
}

static void give_up(void *ctx) {
    struct search *search = ctx;
    const struct node *node = view_node(search->call->server->view, search->node_id);
    struct error err;
    if (node_links_peer(search->call->server->node_links, search->node_id)) {
        search_free(search);
        call_start_over(search->call);
        return;
    }
    if (node && node->status == NODE_DOWN)
        error_set(&err, ERR_UNAVAILABLE, "No path to node: %s is down", node->name);
    else
        error_set(&err, ERR_UNAVAILABLE, "No path to node");
    search_free(search);
    call_fail(search->call, &err);
}

static void ask_peers(struct search *search);

static void on_connected(void *ctx, struct rpc_peer *holder, const struct error *err) {
    struct search *search = ctx;
    search->connect = NULL;
    if (holder) {
        search_free(search);
        forward_to_link_holder(search->call, holder);
    } else if (search->state == SEARCH_DIALING_RECORDED) {
        ask_peers(search);
    } else {
        give_up(search);
    }
}

static void dial(struct search *search, enum search_state state, const char *server_id) {
    search->state = state;
    search->connect = member_connect(search->call->server, server_id, on_connected, search);
}

static void on_answer(void *ctx, json_t *reply, const struct error *err) {
    struct question *question = ctx;
    struct search *search = question->search;
    question->outgoing = NULL;
    if (json_bool_at(reply, "Connected")) {
        dial(search, SEARCH_DIALING_CLAIMANT, question->server_id);
        stop_asking(search);
        return;
    }
    vec_remove(&search->questions, question);
    question_free(question);
    if (!search->questions.count)
        give_up(search);
}

static void ask_peers(struct search *search) {
    struct server *server = search->call->server;
    json_auto_t *args = json_pack("{ss}", "NodeID", search->node_id);
    search->state = SEARCH_ASKING_PEERS;
    CLEANUP(vec_clear) struct vec others = {0};
    members_list_others(server, &others);
    VEC_EACH (const struct member, member, &others) {
        struct question *question = NEW(struct question);
        *question = (struct question){search, .server_id = xstrdup(member->id)};
        question->outgoing = member_call(server, member->id, "Status.HasNodeConn", args,
                                         ASK_TIMEOUT_MS, on_answer, question);
        vec_push(&search->questions, question);
    }
    timer_start(&search->deadline, search->questions.count ? ASK_TIMEOUT_MS : 0, give_up, search);
}

/* Forwards the call to the holder, or answers "No path to node". */
static void search_start(struct call *call, const char *node_id) {
    struct server *server = call->server;
    struct search *search = NEW(struct search);
    *search = (struct search){call, .node_id = xstrdup(node_id)};
    call->pending.cancel = search_free;
    call->pending.ctx = search;
    /* If the call was sent here for this node, what the store says has just proved stale. */
    const struct node_link *recorded =
        call->options->expects_node ? NULL : view_node_link(server->view, node_id);
    if (recorded && !text_equal(recorded->server_id, server->id))
        dial(search, SEARCH_DIALING_RECORDED, recorded->server_id);
    else
        ask_peers(search);
}

bool node_call_locate(struct call *call, const char *node_id) {
    if (!view_node(call->server->view, node_id)) {
        call_refuse(call, ERR_NOT_FOUND, "Unknown node \"%s\"", node_id);
        return false;
    }
    call->node_link = node_links_peer(call->server->node_links, node_id);
    if (call->node_link)
        return true;
    search_start(call, node_id);
    return false;
}

/* Calling the node. */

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
    if (!node_call_locate(call, call->alloc ? call->alloc->node_id : call->node->id))
        return;
    struct error err;
    json_auto_t *args = call->endpoint->ask_node(call, &err);
    if (args)
        node_call_send(call, args);
    else
        call_fail(call, &err);
}
