/* What a set of policies allows, in Nomad's policy language. Pure decisions. */
#pragma once

#include "auth/capability.h"
#include "auth/policy.h"
#include "base/vec.h"

struct acl;

/* Allows nothing, or with `management` everything. */
struct acl *acl_new(bool management);
void acl_free(struct acl *acl);
void acl_freep(struct acl **acl);
/* Merges the rules of one policy, HCL or JSON. On failure nothing is merged. */
MUST_USE int acl_add_policy(struct acl *acl, const struct policy *policy, struct error *err);
/* `name` is a namespace, host volume or node pool, as the capability's block has it, and is
 * otherwise ignored. The name "*" asks whether any rule grants the capability. */
bool acl_allows(const struct acl *acl, enum capability capability, const char *name);
/* Whether an `allow_exec` grants that argument list; no capability counts, nor does management. The
 * namespace "*" asks whether any rule does. */
bool acl_allows_command(const struct acl *acl, const char *namespace, const struct strings *argv);
