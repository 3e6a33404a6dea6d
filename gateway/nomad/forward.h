/* Calls whose region is a Nomad cluster. Nomad judges the token; the gateway only translates. */
#pragma once

#include "gateway/endpoint.h"
#include "rpc/pool.h"

/* Ends with call_answer, at once or later. `nomad` must outlive the call. */
void nomad_forward(struct call *call, const struct rpc_destination *nomad);
