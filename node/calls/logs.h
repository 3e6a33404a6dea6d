/* call_logs sends a task's log as fast as the caller takes it. */
#pragma once

#include "node/calls/calls.h"

/* Tells every caller why. */
void log_readers_abort(struct node_parts *node, const struct error *err);
