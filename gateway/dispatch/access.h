/* The dispatcher's steps of authenticating, finding the object and authorising. */
#pragma once

#include "gateway/endpoint.h"

/* Fills in `call->who` and the objects that the row `finds`. */
MUST_USE int access_check(struct call *call, struct error *err);
/* For a call from inside the agent, which has a management token's rights. */
MUST_USE int access_assume(struct call *call, const struct acl *rights, struct error *err);

static inline bool access_is_by_certificate(enum access access) {
    return access >= ACCESS_NODE_CERT;
}
