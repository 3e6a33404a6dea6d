/* The engine for several servers. Until etcd first answers, it waits and logs why. */
#pragma once

#include "store/store.h"

struct store *etcd_store_open(const struct etcd_config *config, const struct store_events *events,
                              void *ctx);
