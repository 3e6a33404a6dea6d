/* A named set of nodes. A node says which pool it is in, and a job which pool it runs in. */
#pragma once

#include "model/stamp.h"

#define DEFAULT_POOL "default"
#define ALL_POOLS "all"

struct node_pool {
    struct stamp stamp;
    char *name, *description;
    struct string_map meta;
};

DECLARE_RECORD(node_pool)

MUST_USE int node_pool_validate(const struct node_pool *pool, struct error *err);
