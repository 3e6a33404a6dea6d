#include "gateway/cluster/link_holder.h"

#include "base/text.h"
#include "gateway/cluster/forward.h"
#include "gateway/cluster/members.h"
#include "gateway/cluster/node_links.h"

#define ASK_TIMEOUT_MS 3000

struct search {
    struct call *call;
    char *node_id;
    struct rpc_connect *connect;
    struct vec questions;
    struct timer deadline;
};

struct question {
    struct search *search;
    char *server_id;
    struct rpc_pool_call *sent;
};

static void question_free(struct question *question) {
    rpc_pool_call_cancel(question->sent);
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
    if (node_links_peer(search->call->server->node_links, search->node_id)) { /* it has come here */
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

static void hand_over(struct search *search, struct rpc_peer *holder) {
    json_object_set_new(search->call->args, "ExpectsNode", json_true());
    search_free(search);
    forward_on_link(search->call, holder);
}

static void on_claimant_connected(void *ctx, struct rpc_peer *peer, const struct error *err) {
    struct search *search = ctx;
    search->connect = NULL;
    if (peer)
        hand_over(search, peer);
    else
        give_up(search);
}

static void on_answer(void *ctx, json_t *reply, const struct error *err) {
    struct question *question = ctx;
    struct search *search = question->search;
    question->sent = NULL;
    if (json_bool_at(reply, "Connected")) {
        search->connect = member_connect(search->call->server, question->server_id,
                                         on_claimant_connected, search);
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
    VIEW_EACH (struct member, member, server->view, "member/") {
        if (text_equal(member->id, server->id))
            continue;
        struct question *question = NEW(struct question);
        *question = (struct question){search, .server_id = xstrdup(member->id)};
        question->sent = member_call(server, member->id, "Status.HasNodeConn", args, ASK_TIMEOUT_MS,
                                     on_answer, question);
        vec_push(&search->questions, question);
    }
    timer_start(&search->deadline, search->questions.count ? ASK_TIMEOUT_MS : 0, give_up, search);
}

static void on_recorded_connected(void *ctx, struct rpc_peer *peer, const struct error *err) {
    struct search *search = ctx;
    search->connect = NULL;
    if (peer)
        hand_over(search, peer);
    else
        ask_peers(search);
}

void forward_to_link_holder(struct call *call, const char *node_id) {
    struct server *server = call->server;
    struct search *search = NEW(struct search);
    *search = (struct search){call, .node_id = xstrdup(node_id)};
    call->pending.cancel = search_free;
    call->pending.ctx = search;
    /* If the call was sent here for this node, what the store says has just proved stale. */
    const struct node_link *recorded =
        call->options->expects_node ? NULL : view_node_link(server->view, node_id);
    if (recorded && !text_equal(recorded->server_id, server->id))
        search->connect =
            member_connect(server, recorded->server_id, on_recorded_connected, search);
    else
        ask_peers(search);
}
