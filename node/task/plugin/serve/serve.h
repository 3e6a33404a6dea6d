/* A built-in driver as a plugin that speaks Nomad's driver protocol. */
#pragma once

#include "node/task/driver/driver.h"

/* Prints the handshake, and serves until Shutdown or SIGTERM. Its tasks go on. */
MUST_USE int plugin_serve(const struct driver *driver, struct error *err);
