#include "gateway/route/isolation.h"

#include "base/log.h"
#include "base/text.h"
#include "gateway/route/members.h"
#include "gateway/rpc_front.h"

#define CHECK_MS 1000
/* By then a server that lost the store at the same moment knows it, and no node counts as down. */
#define STALE_AFTER_MS 7000

struct isolation {
    struct server *server;
    struct timer check;
    struct rpc_errand *question;
    size_t turn, failures_in_a_row;
    bool is_cut_off;
};

static void set_cut_off(struct isolation *isolation, bool is_cut_off) {
    if (is_cut_off && !isolation->is_cut_off)
        log_warn("other servers still reach the store: sending nodes and regions to them");
    isolation->is_cut_off = is_cut_off;
    rpc_front_turn_away(isolation->server->rpc_front, is_cut_off);
}

static void on_health(void *ctx, json_t *reply, const struct error *err) {
    struct isolation *isolation = ctx;
    isolation->question = NULL;
    isolation->failures_in_a_row = err ? isolation->failures_in_a_row + 1 : 0;
    if (err)
        isolation->turn++;
    else if (view_staleness_ms(isolation->server->view))
        set_cut_off(isolation, true);
}

static void on_check(void *ctx) {
    struct isolation *isolation = ctx;
    struct server *server = isolation->server;
    timer_start(&isolation->check, CHECK_MS, on_check, isolation);
    CLEANUP(vec_clear) struct vec others = {0};
    if (view_staleness_ms(server->view) >= STALE_AFTER_MS) {
        VIEW_EACH (struct member, member, server->view, "member/")
            if (!text_equal(member->id, server->id))
                vec_push(&others, member->id);
    }
    if (isolation->failures_in_a_row >= others.count)
        set_cut_off(isolation, false);
    json_auto_t *args = json_object();
    if (others.count && !isolation->question)
        isolation->question = member_call(server, others.items[isolation->turn % others.count],
                                          "Agent.Health", args, CHECK_MS, on_health, isolation);
}

struct isolation *isolation_watch(struct server *server) {
    struct isolation *isolation = NEW(struct isolation);
    isolation->server = server;
    if (server->config->store.etcd)
        timer_start(&isolation->check, CHECK_MS, on_check, isolation);
    return isolation;
}

void isolation_stop(struct isolation *isolation) {
    timer_stop(&isolation->check);
    rpc_errand_cancel(isolation->question);
    free(isolation);
}
