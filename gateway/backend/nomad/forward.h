/* Calls whose region is a Nomad cluster. Nomad judges the token; the gateway only translates. */
#pragma once

#include "gateway/core/endpoint.h"
#include "rpc/pool.h"

/* Asks Nomad who the caller is, and goes on with call_run_authenticated or refuses the call. */
void nomad_authenticate(struct call *call, const struct rpc_destination *nomad);
/* Ends with call_answer, at once or later. `nomad` must outlive the call. */
void nomad_forward(struct call *call, const struct rpc_destination *nomad);
