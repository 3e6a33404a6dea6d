/* Finds the server of this region that holds a node's link. */
#pragma once

#include "gateway/core/endpoint.h"

/* Forwards the call to it, or answers "No path to node". */
void forward_to_link_holder(struct call *call, const char *node_id);
