#include "gateway/cluster/store_partition.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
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
    void (*on_change)(struct server *server, bool is_cut_off);
};

static void set_cut_off(struct store_partition *partition, bool is_cut_off) {
    if (is_cut_off && !partition->is_cut_off)
        log_warn("other servers still reach the store: sending nodes and regions to them");
    partition->is_cut_off = is_cut_off;
    partition->on_change(partition->server, is_cut_off);
}

static void on_health(void *ctx, json_t *reply, const struct error *err) {
    struct store_partition *partition = ctx;
    partition->question = NULL;
    partition->failures_in_a_row = err ? partition->failures_in_a_row + 1 : 0;
    if (err)
        partition->turn++;
    else if (view_staleness_ms(partition->server->view))
        set_cut_off(partition, true);
}

static void on_check(void *ctx) {
    struct store_partition *partition = ctx;
    struct server *server = partition->server;
    timer_start(&partition->check, CHECK_MS, on_check, partition);
    CLEANUP(vec_clear) struct vec others = {0};
    if (view_staleness_ms(server->view) >= STALE_AFTER_MS) {
        VIEW_EACH (struct member, member, server->view, "member/")
            if (!text_equal(member->id, server->id))
                vec_push(&others, member->id);
    }
    if (partition->failures_in_a_row >= others.count)
        set_cut_off(partition, false);
    json_auto_t *args = json_object();
    if (others.count && !partition->question)
        partition->question = member_call(server, others.items[partition->turn % others.count],
                                          "Agent.Health", args, CHECK_MS, on_health, partition);
}

struct store_partition *store_partition_watch(struct server *server,
                                              void (*on_change)(struct server *server,
                                                                bool is_cut_off)) {
    struct store_partition *partition = NEW(struct store_partition);
    partition->server = server;
    partition->on_change = on_change;
    if (server->config->store.etcd)
        timer_start(&partition->check, CHECK_MS, on_check, partition);
    return partition;
}

void store_partition_stop(struct store_partition *partition) {
    timer_stop(&partition->check);
    rpc_pool_call_cancel(partition->question);
    free(partition);
}

bool view_is_fresh(const struct server *server) {
    return view_staleness_ms(server->view) <=
           (uint64_t)(server->config->max_staleness_ns / MILLISECOND_NS);
}
