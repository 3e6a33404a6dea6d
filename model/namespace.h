/* A namespace groups jobs and volumes, and may limit the node pools that they use. */
#pragma once

#include "model/stamp.h"

#define DEFAULT_NAMESPACE "default"

/* Lists of patterns with '*'. At most one of the two lists has entries. */
struct pool_rules {
    struct strings allowed, denied;
};

struct namespace {
    struct stamp stamp;
    char *name, *description;
    struct string_map meta;
    struct pool_rules *pools; /* NULL for no limit */
};

DECLARE_RECORD(namespace)

MUST_USE int namespace_validate(const struct namespace *namespace, struct error *err);
bool namespace_allows_pool(const struct namespace *namespace, const char *pool);
