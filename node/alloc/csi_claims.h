/* The row of an allocation's preparation that follows its claims on the servers, and has each CSI
 * volume mounted once it is attached. A claim that is gone fails it with ERR_GONE. */
#pragma once

#include "node/storage/csi/csi.h"

/* The link to a server has come, or with NULL has gone. */
void claims_use_server(struct csi *csi, struct rpc_peer *server);
