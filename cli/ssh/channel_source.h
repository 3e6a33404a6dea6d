/* A channel that carries a TCP connection, as a source like home/socket_source.h. */
#pragma once

#include "cli/ssh/client.h"

/* Takes the channel. SSH has no reset, so a connection that is cut just closes. With `is_stdio`, as
 * for `ssh -W`, it ends the whole connection if that has had no other channel, so that ssh fails.
 */
struct source *channel_source_new(struct client *client, struct client_channel *channel,
                                  bool is_stdio);
