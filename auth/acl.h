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
/* The same for a policy that Nomad holds, which cannot be refused: see the next three. */
void acl_add_nomad_policy(struct acl *acl, const struct policy *policy);
/* For a policy that cannot be had. It might hold a "deny", so from now on nothing is allowed. */
void acl_lack_policy(struct acl *acl, const char *why);
/* False if a policy is lacking, so that only Nomad can say what it grants. */
bool acl_is_complete(const struct acl *acl);
/* Why `orch_capabilities` and `allow_exec` grant nothing, or "". */
const char *acl_fault(const struct acl *acl);

/* What `policy` and `capabilities` grant, as Nomad would. `name` is a namespace, host volume or
 * node pool, as the capability's block has it, and is otherwise ignored. The name "*" asks whether
 * any rule grants the capability. */
bool acl_allows(const struct acl *acl, enum capability capability, const char *name);

/* In the rest, the namespace may be "*" too, and ANY_JOB asks whether there is a job in which the
 * answer is yes. */
#define ANY_JOB NULL

/* What acl_allows does, and also what `orch_capabilities` grants in that job. */
bool acl_allows_in_job(const struct acl *acl, enum capability capability, const char *namespace,
                       const char *job_id);
/* The patterns of `allow_exec` that hold there, as a new array. Management has none. */
json_t *acl_commands(const struct acl *acl, const char *namespace, const char *job_id);
/* Whether one of them grants that argument list. */
bool acl_allows_command(const struct acl *acl, const char *namespace, const char *job_id,
                        const struct strings *argv);
