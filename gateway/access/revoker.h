/* Whatever lasts holds a grant: a session, a guest, a log stream, a blocking query. The revoker has
 * the back end judge grants again, each token once, and ends them when their token expires. */
#pragma once

#include "gateway/core/backend.h"

/* Called from the loop. Each may free any grant. */
struct grant_events {
    /* The last event. The grant must still be freed. */
    void (*on_revoked)(void *ctx, const struct error *why);
    /* With true, the back end has given no verdict for the server's max_staleness: nothing may pass
     * until this is called with false. */
    void (*on_suspended)(void *ctx, bool is_suspended);
    /* Only for ACTION_CALL: the principal's `policies` are out of date. */
    void (*on_rights_changed)(void *ctx);
};

struct revoker *revoker_new(const struct server_config *config);
/* Free all grants first. Takes NULL. */
void revoker_free(struct revoker *revoker);
/* For a back end whose tokens or policies have changed. With a NULL `accessor_id`, for everybody.
 */
void revoker_recheck(struct revoker *revoker, const struct backend *backend,
                     const char *accessor_id);

/* For a permission that has just been authorised. Copies the principal, but what the permission
 * points to must outlive the grant. */
struct grant *grant_new(struct backend *backend, const struct principal *principal,
                        const struct permission *permission, const struct grant_events *events,
                        void *ctx);
/* Judges it soon: it has not been yet, or what it covers has changed. */
void grant_recheck(struct grant *grant);
bool grant_is_suspended(const struct grant *grant);
/* Whose it is. Takes and returns NULL for none. */
const struct principal *grant_principal(const struct grant *grant);
/* Whether its token has. */
bool grant_has_expired(const struct grant *grant);
/* Takes NULL. */
void grant_free(struct grant *grant);
