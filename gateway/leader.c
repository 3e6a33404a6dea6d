#include "gateway/leader.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "gateway/access/global_tokens.h"
#include "gateway/access/token_expiry.h"
#include "gateway/backend/orch/job_progress.h"
#include "gateway/cluster/leader_lock.h"
#include "gateway/requests/sweeper.h"
#include "gateway/scheduler/drainer.h"
#include "gateway/scheduler/liveness.h"
#include "gateway/scheduler/periodic.h"
#include "gateway/scheduler/scheduler.h"
#include "gateway/session/sweeper.h"
#include "gateway/storage/csi/worker.h"
#include "store/reconciler.h"

#define RESTORE_REMINDER_MS 30000
#define FULL_STORE_CHECK_MS 500

struct leader {
    struct server *server;
    struct reconciler *election;
    struct view_watch *locks, *markers;
    struct global_tokens *outdated_copies; /* only while the store is full */
    /* Only while this server leads. */
    struct drainer *drainer;
    struct liveness *liveness;
    struct scheduler *scheduler;
    struct launcher *launcher;
    struct token_expiry *token_expiry;
    struct global_tokens *global_tokens;
    struct session_sweeper *sessions;
    struct request_sweeper *access_requests;
    struct csi_worker *csi;
};

static void set_leading(struct leader *leader, bool leading) {
    if (leading && !leader->scheduler) {
        log_info("this server is the leader");
        leader->drainer = drainer_start(leader->server);
        leader->liveness = liveness_start(leader->server);
        leader->scheduler = scheduler_start(leader->server);
        leader->launcher = launcher_start(leader->server, job_is_dead);
        leader->token_expiry = token_expiry_start(leader->server);
        leader->global_tokens = global_tokens_start(leader->server);
        leader->sessions = session_sweeper_start(leader->server);
        leader->access_requests = request_sweeper_start(leader->server);
        leader->csi = csi_worker_start(leader->server);
    } else if (!leading && leader->scheduler) {
        log_info("this server no longer leads");
        drainer_stop(TAKE(leader->drainer));
        liveness_stop(TAKE(leader->liveness));
        scheduler_stop(TAKE(leader->scheduler));
        launcher_stop(TAKE(leader->launcher));
        token_expiry_stop(TAKE(leader->token_expiry));
        global_tokens_stop(TAKE(leader->global_tokens));
        session_sweeper_stop(TAKE(leader->sessions));
        request_sweeper_stop(TAKE(leader->access_requests));
        csi_worker_stop(TAKE(leader->csi));
    }
}

static void set_deleting_copies(struct leader *leader, bool deletes) {
    if (deletes && !leader->outdated_copies)
        leader->outdated_copies = global_tokens_start_deleting(leader->server);
    else if (!deletes && leader->outdated_copies)
        global_tokens_stop(TAKE(leader->outdated_copies));
}

static uint64_t elect(void *ctx, const char *lock_name, struct txn *txn) {
    struct leader *leader = ctx;
    struct server *server = leader->server;
    /* A full store cannot show the links and servers that are new. Starting afresh once it has room
     * gives them their whole grace before they count as gone. */
    set_leading(leader, leader_lock_is_held(server) && !view_is_full(server->view));
    /* Revocations cannot wait for room. Nobody can take a free lock then, so all servers act. */
    set_deleting_copies(leader, view_is_full(server->view) &&
                                    (leader_lock_is_held(server) || !leader_lock(server->view)));
    if (leader_lock(server->view))
        return leader_lock_is_held(server) && server->config->store.etcd ? FULL_STORE_CHECK_MS
                                                                         : RECONCILE_NEVER;
    /* With no leader there is no default namespace, and without that no server serves. */
    if (view_marker(server->view, RESTORE_MARKER)) {
        log_error("not serving: the store holds an unfinished restore. If that was cut short, "
                  "stop this agent and run \"orch operator snapshot restore\" again");
        return RESTORE_REMINDER_MS;
    }
    txn_depend(txn, &marker_table, &(struct marker){.name = RESTORE_MARKER});
    AUTO_FREE char *address = address_format(&server->rpc_advertise);
    txn_put(txn, &lock_table,
            &(struct lock){.name = LEADER_LOCK, .server_id = server->id, .address = address});
    AUTO_FREE char *secret = id_new();
    if (!view_marker(server->view, PAGE_SECRET_MARKER))
        txn_put(txn, &marker_table, &(struct marker){.name = PAGE_SECRET_MARKER, .value = secret});
    /* In the same write, so that a cluster with a leader can take jobs. */
    if (!view_namespace(server->view, DEFAULT_NAMESPACE))
        txn_put(txn, &namespace_table,
                &(struct namespace){.name = DEFAULT_NAMESPACE,
                                    .description = "Default shared namespace"});
    return RECONCILE_NEVER;
}

static void on_lock_changed(void *ctx, const void *before, const void *after) {
    struct leader *leader = ctx;
    reconciler_add(leader->election, LEADER_LOCK);
}

static void on_marker_changed(void *ctx, const void *before, const void *after) {
    if (!after)
        on_lock_changed(ctx, NULL, NULL);
}

struct leader *leader_start(struct server *server) {
    static const struct reconciler_rules rules = {.look = elect};
    struct leader *leader = NEW(struct leader);
    leader->server = server;
    clock_settled_ns(); /* it trusts its first reading, which must not fall into a later jump */
    leader->election = reconciler_new(server->view, &rules, leader);
    leader->locks = view_watch(server->view, &lock_table, on_lock_changed, leader);
    leader->markers = view_watch(server->view, &marker_table, on_marker_changed, leader);
    reconciler_add(leader->election, LEADER_LOCK);
    return leader;
}

void leader_stop(struct leader *leader) {
    if (!leader)
        return;
    set_leading(leader, false);
    set_deleting_copies(leader, false);
    view_watch_cancel(leader->locks);
    view_watch_cancel(leader->markers);
    reconciler_free(leader->election);
    free(leader);
}
