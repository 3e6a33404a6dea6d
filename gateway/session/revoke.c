/* Ends sessions and visits whose tokens no longer allow them. Those in Nomad are Nomad's to judge.
 */
#include "base/clock.h"
#include "base/text.h"
#include "gateway/session/keeper_private.h"
#include "gateway/session/rights.h"

/* Many changes in a row cost one pass. */
#define CHANGE_DELAY_NS (100 * MILLISECOND_NS)
/* Timers do not follow the wall clock, by which tokens expire. */
#define MAX_DELAY_NS MINUTE_NS

static void on_recheck(void *ctx);

static void recheck_by(struct keeper *keeper, int64_t at_ns) {
    int64_t now_ns = clock_now_ns();
    at_ns = MIN(MAX(at_ns, now_ns + CHANGE_DELAY_NS), now_ns + MAX_DELAY_NS);
    if (timer_is_running(&keeper->recheck) && keeper->recheck_at_ns <= at_ns)
        return;
    keeper->recheck_at_ns = at_ns;
    timer_start(&keeper->recheck, (uint64_t)((at_ns - now_ns) / MILLISECOND_NS) + 1, on_recheck,
                keeper);
}

/* NULL while access holds. */
static const char *loss_of(const struct kept *kept, const char *accessor_id, bool is_owner,
                           enum attach_mode mode) {
    struct server *server = kept->keeper->server;
    const struct token *token = *accessor_id ? view_token(server->view, accessor_id) : NULL;
    if (*accessor_id && !token)
        return "access was lost: the token was deleted";
    if (token && token_is_expired(token, clock_now_ns()))
        return "access was lost: the token expired";
    if (token && token->expiration_time_ns)
        recheck_by(kept->keeper, token->expiration_time_ns);
    const struct acl *acl = acl_cache_rights(server->acls, token);
    /* An owner may watch and join their own, which ends with their right to have it. */
    if (is_owner ? session_may_start(acl, kept->info) : session_may_attach(acl, kept->info, mode))
        return NULL;
    return "access was lost: the token's policies no longer allow it";
}

void revoke_check(struct kept *kept) {
    if (kept->info->in_nomad || !kept->keeper->server->config->acl_enabled)
        return;
    /* Until the node has said whether its driver isolates, the rights needed are not known. */
    const char *loss =
        kept->was_begun ? loss_of(kept, kept->info->accessor_id, true, ATTACH_OWN) : NULL;
    if (loss)
        kept_condemn(kept, ERR_DENIED, loss);
    for (struct visit *visit = kept->visits, *next; visit; visit = next) {
        struct error err;
        next = visit->next;
        if (visit->mode != ATTACH_OWN &&
            (loss = loss_of(kept, visit->accessor_id, visit->is_owners, visit->mode))) {
            error_set(&err, ERR_DENIED, "%s", loss);
            bridge_cut(visit->bridge, &err);
        }
    }
}

static void on_recheck(void *ctx) {
    struct keeper *keeper = ctx;
    TREE_EACH (each, &keeper->kept, "")
        revoke_check(each->value);
}

static void on_token_changed(void *ctx, const void *before, const void *after) {
    if (before)
        recheck_by(ctx, 0);
}

/* A new policy can take rights away, with a "deny". */
static void on_policy_changed(void *ctx, const void *before, const void *after) {
    recheck_by(ctx, 0);
}

void revoke_start(struct keeper *keeper) {
    keeper->tokens = view_watch(keeper->server->view, &token_table, on_token_changed, keeper);
    keeper->policies = view_watch(keeper->server->view, &policy_table, on_policy_changed, keeper);
}

void revoke_stop(struct keeper *keeper) {
    view_watch_cancel(keeper->tokens);
    view_watch_cancel(keeper->policies);
    timer_stop(&keeper->recheck);
}
