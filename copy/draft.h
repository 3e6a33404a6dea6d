/* A draft is the file or link being unpacked. It has a hidden name until it is complete. */
#pragma once

#include "base/memory.h"

/* From now on, a signal that ends the process removes the draft first. */
void draft_guard(void);
/* Returns the hidden name to create in `folder`, which must stay open until draft_discard. */
const char *draft_begin(int folder);
/* Begins a draft that is a file, and returns a descriptor to fill and close, or -1 with errno. If
 * `folder` takes no new file but its file `name` can be written, the draft is a temporary file. */
int draft_begin_file(int folder, const char *name);
/* Renames the draft to `name`, replacing a file or link. A file that no rename can replace, such as
 * a mount point, is overwritten. Sets errno on failure. */
MUST_USE int draft_publish(const char *name);
/* Removes what is left under the hidden name. */
void draft_discard(void);
