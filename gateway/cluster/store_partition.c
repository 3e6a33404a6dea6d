#include "gateway/cluster/store_partition.h"

#include "base/log.h"
#include "base/text.h"
#include "gateway/api/rpc_api.h"
#include "gateway/cluster/members.h"

#define CHECK_MS 1000
/* By then a server that lost the store at the same moment knows it, and no node counts as down. */
#define STALE_AFTER_MS 7000

struct store_partition {
    struct server *server;
    struct timer check;
    struct rpc_pool_call *question;
    size_t turn, failures_in_a_row;
    bool is_cut_off;
};

static void set_cut_off(struct store_partition *store_partition, bool is_cut_off) {
    if (is_cut_off && !store_partition->is_cut_off)
        log_warn("other servers still reach the store: sending nodes and regions to them");
    store_partition->is_cut_off = is_cut_off;
    rpc_api_turn_away(store_partition->server->rpc_api, is_cut_off);
}

static void on_health(void *ctx, json_t *reply, const struct error *err) {
    struct store_partition *store_partition = ctx;
    store_partition->question = NULL;
    store_partition->failures_in_a_row = err ? store_partition->failures_in_a_row + 1 : 0;
    if (err)
        store_partition->turn++;
    else if (view_staleness_ms(store_partition->server->view))
        set_cut_off(store_partition, true);
}

static void on_check(void *ctx) {
    struct store_partition *store_partition = ctx;
    struct server *server = store_partition->server;
    timer_start(&store_partition->check, CHECK_MS, on_check, store_partition);
    CLEANUP(vec_clear) struct vec others = {0};
    if (view_staleness_ms(server->view) >= STALE_AFTER_MS) {
        VIEW_EACH (struct member, member, server->view, "member/")
            if (!text_equal(member->id, server->id))
                vec_push(&others, member->id);
    }
    if (store_partition->failures_in_a_row >= others.count)
        set_cut_off(store_partition, false);
    json_auto_t *args = json_object();
    if (others.count && !store_partition->question)
        store_partition->question =
            member_call(server, others.items[store_partition->turn % others.count], "Agent.Health",
                        args, CHECK_MS, on_health, store_partition);
}

struct store_partition *store_partition_watch(struct server *server) {
    struct store_partition *store_partition = NEW(struct store_partition);
    store_partition->server = server;
    if (server->config->store.etcd)
        timer_start(&store_partition->check, CHECK_MS, on_check, store_partition);
    return store_partition;
}

void store_partition_stop(struct store_partition *store_partition) {
    timer_stop(&store_partition->check);
    rpc_pool_call_cancel(store_partition->question);
    free(store_partition);
}
