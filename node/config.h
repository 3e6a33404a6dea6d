#pragma once

#include "base/vec.h"
#include "mux/tls.h"

/* Borrowed from the agent's settings, which outlive the node. No string is NULL. */
struct node_config {
    const char *name, *region, *datacenter, *pool, *class;
    const char *data_dir; /* absolute; the node keeps to "client" and "alloc" beneath it */
    const struct string_map *meta;
    const struct strings *servers; /* RPC addresses */
    const struct tls_files *tls;   /* NULL for plain links */
    bool raw_exec_enabled, disable_remote_exec;
};
