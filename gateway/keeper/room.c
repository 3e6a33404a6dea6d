/* Whether there is room for one more session. */
#include "base/descriptors.h"
#include "gateway/keeper/private.h"
#include "gateway/recording/recorder.h"

void kept_count(struct kept *kept, bool is_live) {
    int change = is_live - kept->is_counted;
    kept->is_counted = is_live;
    tree_tally(&kept->keeper->live_by_token, session_account(kept->info), change);
    tree_tally(&kept->keeper->live_by_node, kept->info->node_id, change);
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
