/* A server that has lost the store while another server still has it turns all links away, so that
 * nodes and other regions go where the state is current. If all have lost it, links stay. */
#pragma once

#include "gateway/core/server.h"

struct store_partition *store_partition_watch(struct server *server,
                                              void (*on_change)(struct server *server,
                                                                bool is_cut_off));
void store_partition_stop(struct store_partition *store_partition);

/* Whether the store has been heard from within max_staleness. */
bool view_is_fresh(const struct server *server);
