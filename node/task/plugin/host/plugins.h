/* A node's driver plugins. They start in the background; each becomes a driver once it is known. */
#pragma once

#include "base/loop.h"
#include "model/node.h"
#include "node/task/node_config.h"

/* Keeps their health and attributes in `node`, and tells `on_change` after each change. */
struct plugins *plugins_start(const struct node_config *config, struct node *node,
                              callback_fn *on_change, void *ctx);
/* The agent is shutting down: whoever waits for a plugin gives up soon. */
void plugins_begin_shutdown(struct plugins *plugins);
/* Once all their tasks have been released. Frees them, then calls `done`. */
void plugins_stop(struct plugins *plugins, callback_fn *done, void *ctx);
