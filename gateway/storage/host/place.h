/* Chooses the node of a new volume. */
#pragma once

#include "store/tables.h"

/* Sets its node and pool. A node that the volume names is held to the same rules as any other. */
MUST_USE int volume_place(struct view *view, const struct namespace *namespace,
                          struct host_volume *volume, struct error *err);
