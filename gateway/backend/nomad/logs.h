/* A task's log, read from Nomad with the caller's token. */
#pragma once

#include "gateway/core/endpoint.h"
#include "rpc/pool.h"

/* Answers the call, at once or later. */
void nomad_logs(struct call *call, const struct rpc_destination *nomad);
