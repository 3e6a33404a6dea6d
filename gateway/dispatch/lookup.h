/* The dispatcher's steps of authenticating, finding the object and authorising. */
#pragma once

#include "gateway/core/endpoint.h"

/* Fills in `call->rights`. */
MUST_USE int access_authenticate(struct call *call, struct error *err);
/* Of an authenticated call: whether the row needs rights, and the caller has none at all. */
bool access_has_no_rights(const struct call *call);
/* Fills in `call->rights` and the objects that the row `finds`. */
MUST_USE int access_check(struct call *call, struct error *err);
/* The same, for a call whose `who` is settled. */
MUST_USE int access_find(struct call *call, struct error *err);

static inline bool access_is_by_token(enum access access) {
    return access == ACCESS_ANY_CALLER || access == ACCESS_CAPABILITY;
}

static inline bool access_is_by_certificate(enum access access) {
    return access >= ACCESS_NODE_CERT;
}
