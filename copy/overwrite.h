/* Writing into a file that a rename cannot replace. */
#pragma once

#include "base/memory.h"

/* Gives the file `to` the bytes, holes and time of the file `from`; its owner and mode stay. No
 * signal interrupts this, and a disk that has no room for it to grow leaves `to` as it was. Sets
 * errno on failure. */
MUST_USE int overwrite_file(int to, int from);
