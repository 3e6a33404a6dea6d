/* What a set of policies allows, in Nomad's policy language. Pure decisions. */
#pragma once

#include "auth/policy.h"

/* A capability belongs to one kind of rule, which says what `name` is in acl_allows. */
enum capability {
    CAP_NONE, /* never granted */

    /* In a namespace. */
    CAP_LIST_JOBS,
    CAP_READ_JOB,
    CAP_SUBMIT_JOB,
    CAP_READ_LOGS,
    CAP_ALLOC_EXEC,
    CAP_ALLOC_NODE_EXEC,
    CAP_ALLOC_LIFECYCLE,
    CAP_ANY_IN_NAMESPACE, /* held with any other */

    /* In the whole region; `name` is ignored. */
    CAP_NODE_READ,
    CAP_NODE_WRITE,
    CAP_AGENT_READ,
    CAP_OPERATOR_READ,
    CAP_MANAGEMENT,
};

struct acl;

/* Allows nothing, or with `management` everything. */
struct acl *acl_new(bool management);
void acl_free(struct acl *acl);
void acl_freep(struct acl **acl);
/* Merges the rules of one policy, HCL or JSON. On failure nothing is merged. */
MUST_USE int acl_add_policy(struct acl *acl, const struct policy *policy, struct error *err);
/* The name "*" asks whether any rule grants the capability. */
bool acl_allows(const struct acl *acl, enum capability capability, const char *name);
