#pragma once

#include "model/node.h"
#include "node/task/node_config.h"

/* Describes this machine, with Nomad's attribute names. Its resources are what tasks may use.
 * Fails if the settings do not fit the machine. Blocks. */
MUST_USE struct node *fingerprint_node(const struct node_config *config, const char *id,
                                       struct error *err);
