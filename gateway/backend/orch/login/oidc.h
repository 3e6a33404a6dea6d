/* The messages of OpenID Connect's code flow.
 *
 * No server remembers a login that has begun. Its `state` holds all that is needed, encrypted, so
 * that any server of the region can complete it, and strangers fill neither memory nor the store.
 */
#pragma once

#include "gateway/backend/orch/login/providers.h"
#include "gateway/backend/orch/login/request.h"

MUST_USE int oidc_check_redirect(const struct auth_method *method, const char *uri,
                                 struct error *err);
/* Where the browser is to go. To free. */
char *oidc_auth_url(struct view *view, const struct auth_method *method, const json_t *discovery,
                    const struct login_request *request);

/* The login's PKCE verifier, to free. Fails unless the state was made for this method, redirect
 * and client nonce, and not long ago. */
MUST_USE char *oidc_open_state(struct view *view, const struct login_request *request,
                               struct error *err);
/* That the login's ID token must have. To free. */
char *oidc_nonce(const char *verifier);

struct fetch *oidc_redeem_code(const struct auth_method *method, const json_t *discovery,
                               const struct login_request *request, const char *verifier,
                               fetched_fn *done, void *ctx);
struct fetch *oidc_fetch_user_info(const struct auth_method *method, const json_t *discovery,
                                   const char *access_token, fetched_fn *done, void *ctx);
/* Adds to the ID token's claims, if both are about the same person. */
MUST_USE int oidc_add_user_info(json_t *claims, json_t *user_info, struct error *err);
