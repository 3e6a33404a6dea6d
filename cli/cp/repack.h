/* `-` as a path: passes a tar stream on entry by entry, so that its names are checked and its
 * failure shows. After a failure the output ends inside an entry, which every tar reports. */
#pragma once

#include "copy/copy.h"

/* With a `top_name`, `input` is a download with that top-level entry, and `events->confirm` decides
 * whether the output gets its end. Without one it is any tar, perhaps compressed, and its entries
 * go under ".". Returns how many entries it skipped, or -1; ERR_GONE if the session's end went
 * away. Call copy_load first. */
MUST_USE int repack(int input, int output, const char *top_name, const struct copy_events *events,
                    struct error *err);
