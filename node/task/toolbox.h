/* The static busybox that a node or a companion brings into a task. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Blocks. Refuses a program that would need libraries from the task. */
MUST_USE int toolbox_read(const char *path, struct buf *program, struct error *err);
/* Returns the descriptor of a copy in memory that can be run, and that nobody can change. */
MUST_USE int toolbox_seal(struct span program, struct error *err);
