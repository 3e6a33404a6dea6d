/* A server that has lost the store while another server still has it turns all links away, so that
 * nodes and other regions go where the state is current. If all have lost it, links stay. */
#pragma once

#include "gateway/server.h"

struct isolation *isolation_watch(struct server *server);
void isolation_stop(struct isolation *isolation);
