/* Relays frames between a caller and the next agent on the way to its session. */
#pragma once

#include "stream/port.h"

/* Starts zeroed. */
struct bridges {
    struct bridge *first;
};

/* Takes both ports. `far_end` names the other agent in errors. The bridge ends by itself. */
void bridge_start(struct bridges *all, struct port *caller, struct port *upstream,
                  const char *far_end);
/* Tells every caller why. */
void bridges_abort(struct bridges *all, const struct error *err);
