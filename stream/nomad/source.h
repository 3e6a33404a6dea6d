/* An exec in a real Nomad cluster, as a source. docs/nomad-exec.md lists its limits. */
#pragma once

#include "home/source.h"
#include "rpc/peer.h"

/* `target` has the request's "Region", "Namespace", "AuthToken", "AllocID" and "Task". A refusal by
 * Nomad comes as on_failure. Once closed, the source spends a few more seconds on hanging up. */
struct source *nomad_source_open(struct rpc_peer *nomad, const json_t *target,
                                 const struct exec_spec *spec);
