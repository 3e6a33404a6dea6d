/* Starts the session of an exec whose task runs in Nomad. */
#pragma once

#include "gateway/core/endpoint.h"
#include "rpc/pool.h"

/* As nomad_forward, for a call of EXEC_METHOD whose caller has been identified. */
void nomad_exec(struct call *call, const struct rpc_destination *nomad, bool is_management);
