/* What both ends of Nomad's driver-plugin protocol share. */
#pragma once

#include "model/exec/exec.h"
#include "node/task/plugin/driver.pb-c.h"
#include "rpc/grpc/status.h"
#include "rpc/grpc/types.h"

#define PLUGIN_COOKIE_NAME "NOMAD_PLUGIN_MAGIC_COOKIE"
#define PLUGIN_COOKIE "e4327c2e01eabfd75a8a67adb114fb34a757d57eee7728d857a8cec6e91a7255"
#define PLUGIN_API_VERSION "v0.1.0"
#define PLUGIN_MAX_MESSAGE_BYTES (4 * MIB)

#define BASE_PATH(method) "/hashicorp.nomad.plugins.base.proto.BasePlugin/" method
#define DRIVER_PATH(method) "/hashicorp.nomad.plugins.drivers.proto.Driver/" method
#define SHUTDOWN_PATH "/plugin.GRPCController/Shutdown"

/* Adds the detail that says whether another try may work. The status has its code and message. */
void plugin_status_mark(struct grpc_status *status, bool recoverable);
bool plugin_status_is_recoverable(const struct grpc_status *status);

Drv__Exit plugin_exit_encode(struct exit_status status);
/* Some plugins give a signal and leave the code 0, which must not pass for success. */
struct exit_status plugin_exit_decode(const Drv__Exit *result);
