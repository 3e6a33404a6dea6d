/* ACL roles: named sets of policies, which tokens hold by ID. */
#pragma once

#include "model/stamp.h"

/* How a role names a policy, and a request for a token a role. */
struct acl_link {
    char *name, *id;
};

struct acl_role {
    struct stamp stamp;
    char *id, *name, *description;
    struct vec policies; /* of struct acl_link, with no ID */
};

DECLARE_RECORD(acl_link)
DECLARE_RECORD(acl_role)

/* Also drops policies that are named twice. Whether they exist is for the caller to check. */
MUST_USE int acl_role_admit(struct acl_role *role, struct error *err);
