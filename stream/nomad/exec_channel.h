/* An exec in a real Nomad cluster, as a channel to the command's stdin and stdout. */
#pragma once

#include <jansson.h>

#include "rpc/peer.h"

/* `request` is that of NOMAD_EXEC_METHOD. The channel ends when stdout does or the command exits,
 * and fails with Nomad's error. Closing it ends the command's input. */
struct channel *nomad_exec_channel(struct rpc_peer *nomad, const json_t *request,
                                   bool carries_terminal);
/* The start of what the command has written to stderr. */
struct span nomad_exec_stderr(const struct channel *channel);
