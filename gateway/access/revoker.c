#include "gateway/access/revoker.h"

#include <utlist.h>

#include "base/clock.h"
#include "base/text.h"

/* Many changes in a row cost one recheck. */
#define CHANGE_DELAY_MS 100
#define RETRY_MS 1000
/* For a token whose policies come with it: that costs little, and rights must end within 2 s. */
#define POLICY_RECHECK_MS 1000
/* Timers do not follow the wall clock, by which tokens expire. */
#define MAX_EXPIRY_DELAY_MS 60000
#define NEVER UINT64_MAX

struct revoker {
    struct tree bearers; /* by "<region>/<accessor ID>/<with policies>/<secret>" */
    uint64_t patience_ms;
};

/* One token, with all grants that it holds. */
struct bearer {
    struct backend *backend;
    char *key;
    struct principal *principal;
    struct grant *grants;
    struct operation authentication;
    struct timer timer;
    uint64_t recheck_at_ms, suspend_at_ms; /* the earliest of its grants', or NEVER */
    unsigned round;                        /* see each_grant */
};

enum grant_state {
    GRANT_VALID,
    GRANT_UNCONFIRMED, /* a recheck has begun and given no verdict yet */
    GRANT_SUSPENDED,
    GRANT_REVOKED,
};

struct grant {
    struct bearer *bearer;
    struct grant *prev, *next;
    enum grant_state state;
    struct permission permission;
    bool was_management;
    char *policies_digest;  /* with which it was last judged */
    uint64_t sure_until_ms; /* while that stays the same */
    struct operation authorization;
    uint64_t suspend_at_ms; /* while it is unconfirmed */
    unsigned round;
    const struct grant_events *events;
    void *ctx;
};

static const struct error expired = {ERR_DENIED, "the token expired"},
                          deleted = {ERR_DENIED, "the token was deleted"};

static bool has_expired(const struct principal *principal) {
    return principal->expires_at_ns && principal->expires_at_ns <= clock_now_ns();
}

static struct revoker *revoker_of(const struct bearer *bearer) {
    return bearer->backend->server->revoker;
}

/* Visits each grant once, though a visit may free any of them, and with the last the bearer. */
static void each_grant(struct bearer *bearer, void (*visit)(struct grant *, const struct error *),
                       const struct error *err) {
    unsigned round = ++bearer->round;
    for (struct grant *grant; (grant = bearer->grants) && grant->round != round;) {
        grant->round = round;
        DL_DELETE(bearer->grants, grant);
        DL_APPEND(bearer->grants, grant);
        if (grant->state != GRANT_REVOKED)
            visit(grant, err);
    }
}

static void on_timer(void *ctx);

static void set_timer(struct bearer *bearer) {
    uint64_t now_ms = loop_now_ms(), due_ms = MIN(bearer->recheck_at_ms, bearer->suspend_at_ms);
    if (bearer->principal->expires_at_ns) {
        int64_t left_ms = (bearer->principal->expires_at_ns - clock_now_ns()) / MILLISECOND_NS + 1;
        due_ms = MIN(due_ms, now_ms + (uint64_t)MIN(MAX(left_ms, 1), MAX_EXPIRY_DELAY_MS));
    }
    if (due_ms == NEVER)
        timer_stop(&bearer->timer);
    else
        timer_start(&bearer->timer, due_ms - MIN(due_ms, now_ms), on_timer, bearer);
}

static void recheck_within(struct bearer *bearer, uint64_t delay_ms) {
    if (loop_now_ms() + delay_ms >= bearer->recheck_at_ms)
        return;
    bearer->recheck_at_ms = loop_now_ms() + delay_ms;
    set_timer(bearer);
}

static void revoke_grant(struct grant *grant, const struct error *cause) {
    struct error why;
    error_set(&why, ERR_DENIED, "access was lost: %s", cause->message);
    operation_cancel(&grant->authorization);
    grant->state = GRANT_REVOKED;
    grant->events->on_revoked(grant->ctx, &why);
}

static void confirm(struct grant *grant) {
    bool was_suspended = grant->state == GRANT_SUSPENDED;
    grant->state = GRANT_VALID;
    if (was_suspended)
        grant->events->on_suspended(grant->ctx, false);
}

static void on_authorized(void *ctx, const struct error *err) {
    static const struct error not_allowed = {ERR_DENIED, "the token's policies no longer allow it"};
    struct grant *grant = ctx;
    grant->authorization.cancel = NULL;
    if (err && err->code == ERR_DENIED) {
        revoke_grant(grant, &not_allowed);
    } else if (err) {
        recheck_within(grant->bearer, RETRY_MS);
    } else {
        grant->sure_until_ms = loop_now_ms() + grant->bearer->backend->recheck_ms;
        confirm(grant);
    }
}

/* The call would be answered with the rights that it came with. */
static void authorize_call(struct grant *grant) {
    const struct principal *principal = grant->bearer->principal;
    if (!text_equal(grant->policies_digest, principal->policies_digest))
        grant->events->on_rights_changed(grant->ctx);
    else if (grant->was_management && !principal->is_management)
        on_authorized(grant, &(struct error){.code = ERR_DENIED});
    else
        confirm(grant);
}

static void authorize(struct grant *grant, const struct error *unused) {
    const struct principal *principal = grant->bearer->principal;
    struct backend *backend = grant->bearer->backend;
    if (grant->permission.action == ACTION_CALL) {
        authorize_call(grant);
        return;
    }
    if (!text_equal(grant->policies_digest, principal->policies_digest)) {
        text_replace(&grant->policies_digest, principal->policies_digest);
        operation_cancel(&grant->authorization);
        grant->sure_until_ms = 0;
    }
    if (*grant->policies_digest && loop_now_ms() < grant->sure_until_ms)
        confirm(grant);
    else if (!grant->authorization.cancel)
        backend->ops->authorize(backend, principal, &grant->permission, &grant->authorization,
                                on_authorized, grant);
}

static void on_authenticated(void *ctx, const struct principal *principal,
                             const struct error *err) {
    struct bearer *bearer = ctx;
    bearer->authentication.cancel = NULL;
    if (err && err->code == ERR_DENIED) {
        each_grant(bearer, revoke_grant, has_expired(bearer->principal) ? &expired : &deleted);
    } else if (err) {
        recheck_within(bearer, RETRY_MS);
    } else {
        struct principal *earlier = bearer->principal; /* `principal` may borrow from it */
        bearer->principal = record_copy(&principal_type, principal);
        principal_freep(&earlier);
        set_timer(bearer);
        each_grant(bearer, authorize, NULL);
    }
}

static void await_verdict(struct grant *grant, const struct error *unused) {
    if (grant->state != GRANT_VALID)
        return;
    grant->state = GRANT_UNCONFIRMED;
    grant->suspend_at_ms = loop_now_ms() + revoker_of(grant->bearer)->patience_ms;
}

static void suspend_if_overdue(struct grant *grant, const struct error *unused) {
    if (grant->state != GRANT_UNCONFIRMED)
        return;
    if (grant->suspend_at_ms > loop_now_ms()) {
        grant->bearer->suspend_at_ms = MIN(grant->bearer->suspend_at_ms, grant->suspend_at_ms);
        return;
    }
    grant->state = GRANT_SUSPENDED;
    grant->events->on_suspended(grant->ctx, true);
}

static uint64_t next_recheck_ms(const struct bearer *bearer) {
    uint64_t pause_ms =
        *bearer->principal->policies_digest ? POLICY_RECHECK_MS : bearer->backend->recheck_ms;
    return pause_ms ? loop_now_ms() + pause_ms : NEVER;
}

static void on_timer(void *ctx) {
    struct bearer *bearer = ctx;
    struct backend *backend = bearer->backend;
    const struct principal *principal = bearer->principal;
    if (has_expired(principal)) {
        each_grant(bearer, revoke_grant, &expired);
        return;
    }
    bool is_due = bearer->recheck_at_ms <= loop_now_ms();
    if (is_due) {
        bearer->recheck_at_ms = next_recheck_ms(bearer);
        each_grant(bearer, await_verdict, NULL);
    }
    bearer->suspend_at_ms = NEVER;
    each_grant(bearer, suspend_if_overdue, NULL);
    if (!bearer->grants)
        return;
    set_timer(bearer);
    if (is_due && !bearer->authentication.cancel)
        backend->ops->authenticate(
            backend,
            &(struct credentials){principal->secret, principal->accessor_id,
                                  .wants_rights = *principal->policies_digest},
            &bearer->authentication, on_authenticated, bearer);
}

static struct bearer *bearer_of(struct backend *backend, const struct principal *principal) {
    struct tree *bearers = &backend->server->revoker->bearers;
    AUTO_FREE char *key = xasprintf("%s/%s/%d/%s", backend->region, principal->accessor_id,
                                    *principal->policies_digest != 0, principal->secret);
    struct bearer *bearer = tree_get(bearers, key);
    if (bearer)
        return bearer;
    bearer = NEW(struct bearer);
    *bearer = (struct bearer){backend, TAKE(key), record_copy(&principal_type, principal),
                              .recheck_at_ms = NEVER, .suspend_at_ms = NEVER};
    tree_put(bearers, bearer->key, bearer);
    bearer->recheck_at_ms = next_recheck_ms(bearer);
    return bearer;
}

struct grant *grant_new(struct backend *backend, const struct principal *principal,
                        const struct permission *permission, const struct grant_events *events,
                        void *ctx) {
    struct bearer *bearer = bearer_of(backend, principal);
    struct grant *grant = NEW(struct grant);
    *grant = (struct grant){bearer,
                            .permission = *permission,
                            .was_management = principal->is_management,
                            .policies_digest = xstrdup(principal->policies_digest),
                            .sure_until_ms = loop_now_ms() + backend->recheck_ms,
                            .round = bearer->round,
                            .events = events,
                            .ctx = ctx};
    DL_APPEND(bearer->grants, grant);
    set_timer(bearer);
    return grant;
}

void grant_recheck(struct grant *grant) {
    grant->sure_until_ms = 0;
    recheck_within(grant->bearer, CHANGE_DELAY_MS);
}

bool grant_is_suspended(const struct grant *grant) {
    return grant->state == GRANT_SUSPENDED;
}

const struct principal *grant_principal(const struct grant *grant) {
    return grant ? grant->bearer->principal : NULL;
}

bool grant_has_expired(const struct grant *grant) {
    return has_expired(grant->bearer->principal);
}

void grant_free(struct grant *grant) {
    if (!grant)
        return;
    struct bearer *bearer = grant->bearer;
    operation_cancel(&grant->authorization);
    DL_DELETE(bearer->grants, grant);
    free(grant->policies_digest);
    free(grant);
    if (bearer->grants)
        return;
    operation_cancel(&bearer->authentication);
    timer_stop(&bearer->timer);
    tree_remove(&revoker_of(bearer)->bearers, bearer->key);
    principal_freep(&bearer->principal);
    free(bearer->key);
    free_later(bearer);
}

void revoker_recheck(struct revoker *revoker, const struct backend *backend,
                     const char *accessor_id) {
    AUTO_FREE char *prefix = xasprintf("%s/%s", backend->region, accessor_id ? accessor_id : "");
    TREE_EACH (each, &revoker->bearers, prefix)
        recheck_within(each->value, CHANGE_DELAY_MS);
}

struct revoker *revoker_new(const struct server_config *config) {
    struct revoker *revoker = NEW(struct revoker);
    revoker->patience_ms = (uint64_t)(config->max_staleness_ns / MILLISECOND_NS);
    return revoker;
}

void revoker_free(struct revoker *revoker) {
    free(revoker);
}
