/* ACL policies as they are stored. auth/acl.h gives their rules a meaning. */
#pragma once

#include "model/stamp.h"

#define ANONYMOUS_POLICY "anonymous" /* applies to callers with no token */
#define MAX_ACL_DESCRIPTION_BYTES 256

struct policy {
    struct stamp stamp;
    char *name, *description, *rules;
};

DECLARE_RECORD(policy)

/* Returns "<name>@<region>", the name of a copy of another region's policy; the caller frees it.
 * The API refuses such names, so a copy never collides with the region's own policies. */
char *policy_copy_name(const char *name, const char *origin);
/* The region that a copy's name ends with; "" for any other name. */
const char *policy_origin(const char *name);

MUST_USE int policy_check_name(const char *name, struct error *err);
/* Checks the name and parses the rules. */
MUST_USE int policy_validate(const struct policy *policy, struct error *err);
