/* The preparation hook that watches an allocation's claims on the servers, and has each CSI volume
 * mounted once it is attached. A claim that is gone fails the preparation with ERR_GONE. */
#pragma once

#include "node/storage/csi/csi.h"

/* Call when the link to a server is up, and with NULL when it is lost. */
void csi_claims_set_server(struct csi *csi, struct rpc_peer *server);
