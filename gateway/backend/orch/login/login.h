/* Takes a stranger's call through the steps of a login:
 *
 *   auth URL       learn of the provider, and answer
 *   complete auth  open the state, learn of the provider, redeem the code, verify the ID token, add
 *                  the user info, and make the token
 *   JWT            learn of the provider, verify the JWT, and make the token */
#pragma once

#include "gateway/core/call.h"

struct logins *logins_new(void);
/* Cancel all calls first. */
void logins_free(struct logins *logins);

/* The `run` of rows whose request is a `struct login_request`. */
void login_begin_oidc(struct call *call);
void login_complete_oidc(struct call *call);
void login_with_jwt(struct call *call);
