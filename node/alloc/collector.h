/* Removes the files of finished allocations, oldest first, while the node is past a threshold. */
#pragma once

#include "node/alloc/runner.h"

struct collector *collector_start(const struct node_config *config, struct runner *runner);
/* Before the runner is closed. */
void collector_stop(struct collector *collector);
