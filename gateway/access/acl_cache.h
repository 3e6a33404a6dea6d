/* Keeps what sets of policies allow, so that each set is parsed once. */
#pragma once

#include "auth/acl.h"

struct acl_cache *acl_cache_new(void);
void acl_cache_free(struct acl_cache *cache);
const struct acl *acl_cache_management(const struct acl_cache *cache);

/* A key must change whenever the policies do. Results are valid until the caller returns to the
 * loop. */

/* NULL if it has none. */
const struct acl *acl_cache_get(struct acl_cache *cache, const char *key);
/* Takes `acl`, which was made of so much text, and returns it. */
const struct acl *acl_cache_put(struct acl_cache *cache, const char *key, struct acl *acl,
                                size_t text_bytes);
