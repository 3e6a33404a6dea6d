#pragma once

#include "model/node.h"
#include "node/task/node_config.h"

/* Describes this machine, with Nomad's attribute names. Blocks. */
struct node *fingerprint_node(const struct node_config *config, const char *id);
