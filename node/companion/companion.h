/* The companion: an agent beside a Nomad client. It links to every gateway, since any may keep a
 * session, and carries their streams to the shims in that client's tasks. It holds no state. */
#pragma once

#include "base/vec.h"
#include "net/tls.h"

/* Borrowed from the agent's settings. */
struct companion_config {
    const char *region, *nomad_data_dir;
    const char *toolbox;           /* the path of a static busybox */
    const struct strings *servers; /* RPC addresses of gateways */
    const struct tls_files *tls;   /* NULL for plain links */
};

MUST_USE struct companion *companion_start(const struct companion_config *config,
                                           struct error *err);
void companion_stop(struct companion *companion);
