/* Whose a session is, and what policies allow with it. */
#pragma once

#include "gateway/audit/log.h"
#include "gateway/core/call.h"

/* Fails with ERR_DENIED, and says what is missing and how to get it. So the principal must be one
 * who may see what the permission is about. */
MUST_USE int permission_check(const struct server *server, const struct principal *principal,
                              const struct acl *acl, const struct permission *permission,
                              struct error *err);
/* Whether the policies give any reason to look for a task of that job, or of ANY_JOB. */
bool acl_may_seek(const struct acl *acl, enum action action, const char *namespace,
                  const char *job_id);

/* These need `call->rights`. */

/* For a command `SHELL -c LINE`, before session_fit_to_rights. If the caller may run no shell, but
 * allow_exec lists LINE's words, makes those the command and the session plain: its variables must
 * then be dropped. Fails if such a caller's LINE needs a shell. */
MUST_USE int session_split_if_listed(const struct call *call, struct session_info *info,
                                     struct error *err);
/* Chooses how the caller may start the session, if at all: by which request, with a terminal or
 * not, and what is recorded. */
void session_fit_to_rights(const struct call *call, struct session_info *info);
bool session_is_own(const struct call *call, const struct session_info *info);
/* Whether the caller owns the session or holds `capability` over it. With CAP_NONE, whether they
 * may see it. */
bool session_allows(const struct call *call, const struct session_info *info,
                    enum capability capability);

/* The caller as the audit log names them. Borrows from the call. */
struct actor actor_of(const struct call *call, const char *reason);
/* As others in a session see them, to free. */
char *actor_name(const struct actor *actor);
