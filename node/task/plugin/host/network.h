/* A group's network, for a plugin whose tasks can join one. See node/task/driver/driver.h. */
#pragma once

#include "node/task/driver/driver.h"

void hosted_create_network(const struct driver *driver, const char *state_dir,
                           driver_network_fn *done, void *ctx);
void hosted_destroy_network(const struct driver *driver, const char *state_dir,
                            driver_network_fn *done, void *ctx);
