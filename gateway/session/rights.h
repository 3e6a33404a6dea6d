/* Who may do what with a session. */
#pragma once

#include "gateway/audit/log.h"
#include "gateway/core/endpoint.h"
#include "model/exec/exec.h"

bool exec_spec_is_plain(const struct exec_spec *spec);
/* Whether those rights would let their holder start this session. */
bool session_may_start(const struct acl *acl, const struct session_info *info);
/* Whether they let one who is not its owner attach that way. */
bool session_may_attach(const struct acl *acl, const struct session_info *info,
                        enum attach_mode mode);

/* Callers with no token count as one owner, of only what they could start now. */
bool session_is_own(const struct call *call, const struct session_info *info);
/* Whether it is of the call's region, and the caller owns it or holds `capability` in its
 * namespace. With CAP_NONE, any capability over sessions will do. */
bool session_allows(const struct call *call, const struct session_info *info,
                    enum capability capability);

/* Borrows from the call, while its handler runs. */
struct actor actor_of(const struct call *call);
/* What others are told: the token's name, or else its accessor ID, or else the source. To free. */
char *actor_name(const struct actor *actor);
