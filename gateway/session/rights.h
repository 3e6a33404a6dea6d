/* Whose a session is, and what policies allow with it. */
#pragma once

#include "gateway/audit/log.h"
#include "gateway/core/call.h"

/* Whether these policies grant the permission, if what it is about lies in `namespace`. */
bool acl_permits(const struct acl *acl, const struct permission *permission, const char *namespace);

/* These two need `call->rights`. */

bool session_is_own(const struct call *call, const struct session_info *info);
/* Whether the caller owns the session or holds `capability` over it. With CAP_NONE, whether they
 * may see it. */
bool session_allows(const struct call *call, const struct session_info *info,
                    enum capability capability);

/* The caller as the audit log names them. Borrows from the call. */
struct actor actor_of(const struct call *call, const char *reason);
/* As others in a session see them, to free. */
char *actor_name(const struct actor *actor);
