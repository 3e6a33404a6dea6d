/* The one file or link that is being made, under a hidden name until it is whole. */
#pragma once

#include "base/memory.h"

/* From now on, a signal that ends the process removes the draft first. */
void draft_guard(void);
/* Returns the name under which to make it in `folder`, which must stay open until draft_discard. */
const char *draft_begin(int folder);
/* Gives it its name, in place of a file or link. Sets errno on failure. */
MUST_USE int draft_publish(const char *name);
/* Removes what is left under the hidden name. */
void draft_discard(void);
