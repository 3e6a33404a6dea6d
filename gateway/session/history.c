#include "gateway/session/history.h"

#include "base/clock.h"
#include "base/quota.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/audit/recording/retention.h"
#include "gateway/cluster/leader_lock.h"
#include "store/reconciler.h"

#define SUBJECT "history" /* the only one of its reconciler */
/* A keeper that has not seen its last write yet would store the record again. */
#define MIN_KEEP_NS (2 * SECOND_NS)
/* Any account may hold this fraction of the rows, so that a newcomer finds room in a full list. */
#define GUARANTEED_DIVISOR 1000

enum row_kind {
    ROW_RECORDED,
    ROW_UNRECORDED,
    ROW_EVICTED,
    ROW_KIND_COUNT
};

struct row {
    char *id, *account;
    enum row_kind kind;
    int64_t ended_ns; /* by uv_hrtime, so that a jump of the wall clock does not age it */
};

struct history {
    struct server *server;
    struct reconciler *reconciler;
    struct view_watch *watch;
    int64_t keep_ns[ROW_KIND_COUNT];
    struct tree rows;                   /* by session ID */
    struct tree by_age[ROW_KIND_COUNT]; /* by age_key */
    /* Of the unrecorded rows alone: */
    struct tree by_account; /* by account_key */
    struct quota quota;
    struct quota surplus; /* what accounts hold beyond the guaranteed number */
    int64_t guaranteed;
};

/* Sorts the oldest first. */
static char *age_key(const struct row *row) {
    return xasprintf("%016jx/%s", (uintmax_t)row->ended_ns + (UINT64_C(1) << 63), row->id);
}

static char *account_key(const char *account, const char *age_key) {
    return xasprintf("%s\n%s", account, age_key);
}

static struct row *first_row(const struct tree *tree, const char *prefix) {
    const struct tree_node *node = tree_first(tree, prefix, "");
    return node ? node->value : NULL;
}

static struct row *oldest_of(const struct history *history, const char *account) {
    AUTO_FREE char *prefix = account_key(account, "");
    return first_row(&history->by_account, prefix);
}

static void charge(struct history *history, const char *account, int change) {
    quota_charge(&history->quota, account, change);
    int64_t surplus = MAX(quota_held(&history->quota, account) - history->guaranteed, 0);
    quota_charge(&history->surplus, account, surplus - quota_held(&history->surplus, account));
}

static void index_row(struct history *history, struct row *row) {
    AUTO_FREE char *key = age_key(row);
    tree_put(&history->by_age[row->kind], key, row);
    if (row->kind != ROW_UNRECORDED)
        return;
    AUTO_FREE char *own_key = account_key(row->account, key);
    tree_put(&history->by_account, own_key, row);
    charge(history, row->account, 1);
}

static void unindex_row(struct history *history, const struct row *row) {
    AUTO_FREE char *key = age_key(row);
    tree_remove(&history->by_age[row->kind], key);
    if (row->kind != ROW_UNRECORDED)
        return;
    AUTO_FREE char *own_key = account_key(row->account, key);
    tree_remove(&history->by_account, own_key);
    charge(history, row->account, -1);
}

static void evict(struct history *history, struct row *row) {
    unindex_row(history, row);
    row->kind = ROW_EVICTED;
    index_row(history, row);
}

/* An account that is over its share pays for each new row with its own oldest. It is not cut down
 * to its share, which others can shrink. */
static void make_room_for(struct history *history, const char *account) {
    struct error over_share;
    if (quota_held(&history->quota, account) >= history->guaranteed &&
        quota_check(&history->quota, account, 1, &over_share) < 0)
        evict(history, oldest_of(history, account));
}

/* Only very many accounts fill the list, or a lower setting. Whoever holds most gives way. */
static void trim_to_capacity(struct history *history) {
    while (history->quota.used > history->quota.capacity) {
        const char *largest = quota_largest(&history->surplus);
        evict(history, largest ? oldest_of(history, largest)
                               : first_row(&history->by_age[ROW_UNRECORDED], ""));
    }
}

static void add_row(struct history *history, const struct session_info *info, bool has_just_ended) {
    int64_t stamp_ns = MAX(info->end_time_ns, info->retained_since_ns);
    int64_t age_ns = has_just_ended ? 0 : MAX(clock_settled_ns() - stamp_ns, 0);
    struct row *row = NEW(struct row);
    *row = (struct row){xstrdup(info->id), xstrdup(session_account(info)),
                        session_has_recording(info) ? ROW_RECORDED : ROW_UNRECORDED,
                        (int64_t)uv_hrtime() - age_ns};
    if (has_just_ended && row->kind == ROW_UNRECORDED)
        make_room_for(history, row->account);
    tree_put(&history->rows, row->id, row);
    index_row(history, row);
}

static void row_free(void *ctx) {
    struct row *row = ctx;
    free(row->id);
    free(row->account);
    free(row);
}

static void on_session_changed(void *ctx, const void *before, const void *after) {
    struct history *history = ctx;
    const struct session_info *info = view_changed_record(before, after);
    struct row *old = tree_remove(&history->rows, info->id);
    bool is_new = !old;
    if (old) {
        unindex_row(history, old);
        row_free(old);
    }
    if (!after || session_is_live(info))
        return;
    add_row(history, info, is_new);
    reconciler_add(history->reconciler, SUBJECT);
}

static bool begin(void *ctx, struct txn *txn) {
    const struct history *history = ctx;
    return leader_lock_fence(history->server, txn);
}

/* Returns in how many milliseconds the next row of that kind is due. */
static uint64_t forget_due(const struct history *history, enum row_kind kind, struct txn *txn) {
    int64_t now_ns = (int64_t)uv_hrtime();
    TREE_EACH (each, &history->by_age[kind], "") {
        const struct row *row = each->value;
        int64_t left_ns = history->keep_ns[kind] - (now_ns - row->ended_ns);
        if (left_ns > 0)
            return (uint64_t)left_ns / MILLISECOND_NS + 1;
        if (!txn_ops_left(txn))
            break;
        txn_delete(txn, &session_table, view_session(history->server->view, row->id));
    }
    return RECONCILE_NEVER;
}

static uint64_t look(void *ctx, const char *subject, struct txn *txn) {
    struct history *history = ctx;
    trim_to_capacity(history);
    uint64_t next_ms = RECONCILE_NEVER;
    for (enum row_kind kind = 0; kind < ROW_KIND_COUNT; kind++) {
        uint64_t due_ms = forget_due(history, kind, txn);
        next_ms = MIN(next_ms, due_ms);
    }
    return next_ms;
}

/* A file that is due stays until the next sweep has ended. */
static int64_t recording_lifetime_ns(const struct recording_config *config) {
    int64_t delay_ns = 2 * retention_interval_ns(config);
    return MIN(config->retention_ns, INT64_MAX - delay_ns) + delay_ns;
}

struct history *history_start(struct server *server) {
    static const struct reconciler_rules rules = {.begin = begin, .look = look};
    const struct server_config *config = server->config;
    int64_t keep_ns = MAX(config->session_history_ns, MIN_KEEP_NS);
    struct history *history = NEW(struct history);
    *history = (struct history){
        .server = server,
        .reconciler = reconciler_new(server->view, &rules, history),
        .watch = view_watch(server->view, &session_table, on_session_changed, history),
        .keep_ns = {[ROW_RECORDED] = MAX(keep_ns, recording_lifetime_ns(&config->recording)),
                    [ROW_UNRECORDED] = keep_ns,
                    [ROW_EVICTED] = MIN_KEEP_NS},
        .quota = {"history of sessions", .capacity = config->session_history_count},
        .guaranteed = MAX(config->session_history_count / GUARANTEED_DIVISOR, 1),
    };
    VIEW_EACH (struct session_info, info, server->view, SESSIONS_BY_START)
        if (!session_is_live(info))
            add_row(history, info, false);
    reconciler_add(history->reconciler, SUBJECT);
    return history;
}

void history_stop(struct history *history) {
    view_watch_cancel(history->watch);
    reconciler_free(history->reconciler);
    for (enum row_kind kind = 0; kind < ROW_KIND_COUNT; kind++)
        tree_clear(&history->by_age[kind], NULL);
    tree_clear(&history->by_account, NULL);
    tree_clear(&history->rows, row_free);
    quota_deinit(&history->quota);
    quota_deinit(&history->surplus);
    free(history);
}
