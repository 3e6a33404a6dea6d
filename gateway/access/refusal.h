/* Denials that say which right is missing. So they are only for a caller who may see the job. */
#pragma once

#include "auth/acl.h"

#define WAY_BY_POLICY ", which a policy can grant"

MUST_USE int check_right(const struct acl *acl, enum capability capability, const char *namespace,
                         const char *job_id, struct error *err);

/* These return -1. */

int error_lacks(struct error *err, const struct acl *acl, enum capability capability,
                const char *namespace, const char *job_id);
/* `way` goes on from the sentence, and says how to get the right. */
int error_lacks_but(struct error *err, const struct acl *acl, enum capability capability,
                    const char *namespace, const char *job_id, const char *way);
int error_add_policy_fault(struct error *err, const struct acl *acl);
