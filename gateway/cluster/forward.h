/* Hands a call to another orch server, which judges it afresh by the user's own token. Each of
 * these answers the call, at once or later. */
#pragma once

#include "gateway/core/endpoint.h"
#include "rpc/pool.h"

void forward_to_region(struct call *call, const struct rpc_destination *region);
void forward_to_member(struct call *call, const char *server_id);
/* To the server that is thought to hold the link of the node which the call needs. */
void forward_to_link_holder(struct call *call, struct rpc_peer *holder);

/* Whether a call's arguments say that another server has forwarded it. */
bool is_forwarded(const json_t *args);
/* The RPC reply to such a call, which keeps all of the answer. */
json_t *forwarded_reply(const struct answer *answer);
