/* Whether there is room for one more session. */
#include "base/descriptors.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/session/keeper_private.h"
#include "stream/nomad/source.h"

#define METERING_MS 200

void kept_count(struct kept *kept, bool is_live) {
    int change = is_live - kept->is_counted;
    kept->is_counted = is_live;
    tree_tally(&kept->keeper->live_by_token, session_account(kept->info), change);
    tree_tally(&kept->keeper->live_by_node, kept->info->node_id, change);
}

static void on_metering(void *ctx) {
    struct keeper *keeper = ctx;
    TREE_EACH (each, &keeper->hosted.by_id, "") {
        struct kept *kept = tree_get(&keeper->kept, each->key);
        usage_hold(kept ? &kept->usage : NULL, HELD_BY_RELAY,
                   sessions_held_bytes(&keeper->hosted, each->key, NOMAD_READ_AHEAD_BYTES));
    }
    if (keeper->hosted.by_id.count)
        timer_start_roughly(&keeper->metering, METERING_MS, on_metering, keeper);
}

static void on_evicted(struct usage *usage, const struct error *why) {
    kept_condemn(CONTAINER_OF(usage, struct kept, usage), why->code, why->message);
}

void kept_start_metering(struct kept *kept) {
    struct keeper *keeper = kept->keeper;
    kept->usage.disconnect = on_evicted;
    usage_assign(&kept->usage, &keeper->server->accounts.callers, session_account(kept->info));
    if (!timer_is_running(&keeper->metering))
        timer_start_roughly(&keeper->metering, METERING_MS, on_metering, keeper);
}

static bool is_at_limit(const struct tree *counts, const char *key, int64_t limit) {
    const size_t *count = tree_get(counts, key);
    return limit && count && *count >= (size_t)limit;
}

int keeper_check_room(const struct keeper *keeper, const struct session_info *info,
                      struct error *err) {
    const struct session_limits *limits = &keeper->server->config->session_limits;
    if (is_at_limit(&keeper->live_by_token, session_account(info), limits->per_token))
        return error_set(err, ERR_FULL, "too many live sessions %s: sessions.max_per_token is %jd",
                         *info->accessor_id ? "with this token" : "with no token",
                         (intmax_t)limits->per_token);
    if (is_at_limit(&keeper->live_by_node, info->node_id, limits->per_node))
        return error_set(err, ERR_FULL,
                         "too many live sessions on this node: sessions.max_per_node is %jd",
                         (intmax_t)limits->per_node);
    if (recordings_check_room(keeper->server->recordings, info, err) < 0)
        return -1;
    return descriptors_check(DESCRIPTORS_KEPT_FROM_WORK, "the server", err);
}
