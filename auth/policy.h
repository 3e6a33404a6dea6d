/* ACL policies as they are stored. auth/acl.h gives their rules a meaning. */
#pragma once

#include "model/stamp.h"

#define ANONYMOUS_POLICY "anonymous" /* applies to callers with no token */

struct policy {
    struct stamp stamp;
    char *name, *description, *rules;
};

DECLARE_RECORD(policy)

/* A copy of another region's policy is named "<name>@<region>", to free. No caller can give such a
 * name to a policy or to a token, so copies and a region's own never meet. */
char *policy_copy_name(const char *name, const char *origin);
/* The region that a copy's name ends with; "" for any other name. */
const char *policy_origin(const char *name);

MUST_USE int policy_check_name(const char *name, struct error *err);
/* Checks the name and parses the rules. */
MUST_USE int policy_validate(const struct policy *policy, struct error *err);
