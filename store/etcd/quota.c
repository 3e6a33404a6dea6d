/* Whether etcd is at its quota, where it takes no put and grants no lease until an operator has
 * made room. It says so only in refusals, so it is also asked with a put whose condition never
 * holds, which makes no revision. */
#include "base/log.h"
#include "base/text.h"
#include "store/etcd/private.h"

#define ASK_EVERY_MS 5000 /* while there is room; otherwise after each probe */
#define LOG_EVERY_MS 30000

bool etcd_quota_note(struct etcd_store *store, const struct grpc_status *status) {
    struct etcd_quota *quota = &store->quota;
    if (!text_ends_with(status->message, "database space exceeded"))
        return false;
    if (!quota->is_reached || loop_now_ms() - quota->logged_ms >= LOG_EVERY_MS) {
        log_error(STORE_FULL_MESSAGE
                  ". Until then, this server serves only reads, execs and revocations");
        quota->logged_ms = loop_now_ms();
    }
    quota->is_reached = true;
    etcd_wake(store);
    return true;
}

static void on_answered(void *ctx, const void *reply, const struct grpc_status *status) {
    struct etcd_store *store = ctx;
    store->quota.question = NULL;
    if (!reply) {
        etcd_quota_note(store, status);
    } else if (store->quota.is_reached) {
        log_info("etcd has room again");
        store->quota.is_reached = false;
    }
}

void etcd_quota_ask(struct etcd_store *store) {
    struct etcd_quota *quota = &store->quota;
    if (quota->question || (!quota->is_reached && loop_now_ms() - quota->asked_ms < ASK_EVERY_MS))
        return;
    quota->asked_ms = loop_now_ms();
    quota->question = etcd_put_internal(store, BARRIER_KEY, "", INT64_MAX, on_answered);
}
