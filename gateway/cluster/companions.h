/* The companions that are linked to this gateway, by the Nomad node that each claims to be on. A
 * claim only says whom to ask, so a node may have several. */
#pragma once

#include "gateway/core/endpoint.h"

#define MAX_CLAIMS_PER_NODE 8

struct rpc_peer;

struct claims {
    struct rpc_peer *peers[MAX_CLAIMS_PER_NODE];
    size_t count;
    uint64_t newest; /* grows with each new claim; 0 if there is none */
};

extern const struct endpoint companion_endpoints[];

struct companions *companions_new(void);
/* After every link has been dropped. */
void companions_free(struct companions *companions);
/* For every link that ends, a companion's or not. */
void companions_drop(struct companions *companions, const struct rpc_peer *peer);
size_t companions_count(const struct companions *companions);
/* Valid until the caller returns to the loop. */
struct claims companions_on(const struct companions *companions, const char *node_id);
