#include "gateway/requests/sweeper.h"

#include "base/clock.h"
#include "gateway/cluster/leader_lock.h"
#include "store/reconciler.h"

/* Whoever waits for the answer must get to see it. */
#define MIN_KEEP_NS (2 * SECOND_NS)

struct request_sweeper {
    struct server *server;
    struct reconciler *reconciler;
    struct view_watch *watch;
};

static bool begin(void *ctx, struct txn *txn) {
    const struct request_sweeper *sweeper = ctx;
    return leader_lock_fence(sweeper->server, txn);
}

/* Timers do not follow a jump of the clock, so a long wait is cut into parts. */
static uint64_t pause_ms(int64_t left_ns, int64_t longest_ns) {
    return (uint64_t)MIN(left_ns, longest_ns) / MILLISECOND_NS + 1;
}

static uint64_t expire(const struct server *server, const struct access_request *request,
                       struct txn *txn) {
    int64_t now_ns = clock_now_ns();
    int64_t deadline_ns =
        access_request_deadline_ns(request, server->config->access_requests.max_duration_ns);
    if (deadline_ns > now_ns)
        return pause_ms(deadline_ns - now_ns, MINUTE_NS);
    CLEANUP(access_request_freep)
    struct access_request *expired = record_copy(&access_request_type, request);
    access_request_add_step(expired,
                            &(struct access_step){REQUEST_EXPIRED, now_ns, request->duration_ns,
                                                  .server_id = server->id});
    txn_put(txn, &access_request_table, expired);
    return RECONCILE_NEVER;
}

/* Sessions name their request, so it stays as long as they do. */
static uint64_t forget(const struct server *server, const struct access_request *request,
                       struct txn *txn) {
    const struct access_step *last = access_request_step(request, request->state);
    int64_t age_ns = clock_settled_ns() - (last ? last->time_ns : request->create_time_ns);
    int64_t keep_ns = MAX(server->config->session_history_ns, MIN_KEEP_NS);
    if (age_ns < keep_ns)
        return pause_ms(keep_ns - MAX(age_ns, 0), HOUR_NS);
    txn_delete(txn, &access_request_table, request);
    return RECONCILE_NEVER;
}

static uint64_t look(void *ctx, const char *id, struct txn *txn) {
    const struct request_sweeper *sweeper = ctx;
    const struct access_request *request = view_access_request(sweeper->server->view, id);
    if (!request)
        return RECONCILE_NEVER;
    return (access_request_is_over(request) ? forget : expire)(sweeper->server, request, txn);
}

static void on_request_changed(void *ctx, const void *before, const void *after) {
    struct request_sweeper *sweeper = ctx;
    const struct access_request *request = view_changed_record(before, after);
    reconciler_add(sweeper->reconciler, request->id);
}

struct request_sweeper *request_sweeper_start(struct server *server) {
    static const struct reconciler_rules rules = {.begin = begin, .look = look};
    struct request_sweeper *sweeper = NEW(struct request_sweeper);
    sweeper->server = server;
    sweeper->reconciler = reconciler_new(server->view, &rules, sweeper);
    sweeper->watch = view_watch(server->view, &access_request_table, on_request_changed, sweeper);
    VIEW_EACH (struct access_request, request, server->view, ACCESS_REQUESTS_BY_TIME)
        on_request_changed(sweeper, NULL, request);
    return sweeper;
}

void request_sweeper_stop(struct request_sweeper *sweeper) {
    view_watch_cancel(sweeper->watch);
    reconciler_free(sweeper->reconciler);
    free(sweeper);
}
