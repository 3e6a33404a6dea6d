/* Turns a token's policies into its rights, parsing each set of policies once. */
#pragma once

#include "auth/acl.h"
#include "store/tables.h"

struct acl_cache *acl_cache_new(struct view *view);
void acl_cache_free(struct acl_cache *cache);
/* With NULL, the rights of the anonymous policy. Valid until the caller returns to the loop. */
const struct acl *acl_cache_rights(struct acl_cache *cache, const struct token *token);
const struct acl *acl_cache_management(const struct acl_cache *cache);
