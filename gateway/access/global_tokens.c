#include "gateway/access/global_tokens.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/access/token_copies.h"
#include "gateway/cluster/leader_lock.h"
#include "gateway/cluster/regions.h"
#include "store/reconciler.h"

#define SUBJECT "copies"
#define WAIT_MS 30000
#define CALL_TIMEOUT_MS 45000
#define RETRY_MS 1000

struct global_tokens {
    struct server *server;
    struct reconciler *reconciler;
    const char *origin;    /* NULL if no region is followed */
    struct copies *wanted; /* NULL until that region has answered */
    int64_t index;
    struct rpc_pool_call *call;
    struct timer retry;
    bool is_failing;
};

const char *followed_region(const struct server_config *config) {
    const char *region = config->authoritative_region;
    return *region && !text_equal(region, config->region) ? region : NULL;
}

static bool begin(void *ctx, struct txn *txn) {
    const struct global_tokens *global = ctx;
    return leader_lock_fence(global->server, txn);
}

static uint64_t look(void *ctx, const char *subject, struct txn *txn) {
    const struct global_tokens *global = ctx;
    if (global->wanted)
        copies_write(global->wanted, global->server->view, txn);
    else
        copies_drop_others(global->origin, global->server->view, txn);
    return RECONCILE_NEVER;
}

static void ask(void *ctx);

static void ask_again_later(struct global_tokens *global, const struct error *err) {
    if (!global->is_failing)
        log_warn("cannot follow the global tokens of region %s, so they stay as they are: %s",
                 global->origin, err->message);
    global->is_failing = true;
    global->index = 0; /* the region may come back from a snapshot, with lower indexes */
    timer_start(&global->retry, random_jitter(RETRY_MS), ask, global);
}

static void on_answer(void *ctx, json_t *reply, const struct error *err) {
    struct global_tokens *global = ctx;
    struct error unreadable;
    global->call = NULL;
    struct copies *wanted = err ? NULL : copies_read(reply, global->origin, &unreadable);
    if (!wanted) {
        ask_again_later(global, err ? err : &unreadable);
        return;
    }
    if (!global->index)
        log_info("following the global tokens of region %s", global->origin);
    copies_free(global->wanted);
    global->wanted = wanted;
    global->index = json_int_at(reply, "Index");
    global->is_failing = false;
    reconciler_add(global->reconciler, SUBJECT);
    ask(global);
}

static void ask(void *ctx) {
    struct global_tokens *global = ctx;
    json_auto_t *args =
        json_pack("{ss sI sI}", "Region", global->origin, "MinQueryIndex",
                  (json_int_t)global->index, "MaxQueryTime", (json_int_t)WAIT_MS * MILLISECOND_NS);
    global->call = rpc_pool_call(global->server->pool, region_named(global->server, global->origin),
                                 GLOBAL_TOKENS_METHOD, args, CALL_TIMEOUT_MS, on_answer, global);
}

static void follow(struct global_tokens *global) {
    const struct rpc_destination *region = region_named(global->server, global->origin);
    if (!view_marker(global->server->view, BOOTSTRAP_MARKER))
        log_warn("anyone can still bootstrap this region's ACLs: run \"orch acl bootstrap\" here, "
                 "even if only global tokens will be used");
    if (region && !region->is_nomad)
        ask(global);
    else
        log_error("authoritative_region %s is no remote_region of kind orch", global->origin);
}

struct global_tokens *global_tokens_start(struct server *server) {
    static const struct reconciler_rules rules = {.begin = begin, .look = look};
    struct global_tokens *global = NEW(struct global_tokens);
    global->server = server;
    global->reconciler = reconciler_new(server->view, &rules, global);
    global->origin = server->config->acl_enabled ? followed_region(server->config) : NULL;
    reconciler_add(global->reconciler, SUBJECT);
    if (global->origin)
        follow(global);
    return global;
}

void global_tokens_stop(struct global_tokens *global) {
    rpc_pool_call_cancel(global->call);
    timer_stop(&global->retry);
    reconciler_free(global->reconciler);
    copies_free(global->wanted);
    free(global);
}
