/* Turns a token's secret into its rights, parsing each set of policies once. */
#pragma once

#include "auth/acl.h"
#include "store/tables.h"

/* Valid until the caller returns to the loop. */
struct identity {
    const struct token *token; /* NULL for an anonymous caller, or with ACLs off */
    const struct acl *acl;
};

/* Without `enabled`, everyone has a management token's rights. */
struct acl_cache *acl_cache_new(struct view *view, bool enabled);
void acl_cache_free(struct acl_cache *cache);
/* An empty secret gets the anonymous policy. An unknown or expired one gets ERR_DENIED. The token
 * and its policies are read through the view at every call, so a blocking query follows them. */
MUST_USE int acl_cache_resolve(struct acl_cache *cache, const char *secret, struct identity *out,
                               struct error *err);
/* The rights of a token that is known by other means than its secret; with NULL, the anonymous. */
const struct acl *acl_cache_rights(struct acl_cache *cache, const struct token *token);
