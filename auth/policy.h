/* ACL policies as they are stored. auth/acl.h gives their rules a meaning. */
#pragma once

#include "model/stamp.h"

#define ANONYMOUS_POLICY "anonymous" /* applies to callers with no token */

struct policy {
    struct stamp stamp;
    char *name, *description, *rules;
};

DECLARE_RECORD(policy)

MUST_USE int policy_check_name(const char *name, struct error *err);
/* Checks the name and parses the rules. */
MUST_USE int policy_validate(const struct policy *policy, struct error *err);
