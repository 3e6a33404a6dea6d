/* Bounds what parsing a peer's JSON takes. Three bytes of text can cost hundreds of memory. */
#pragma once

#include <jansson.h>

#include "base/buf.h"

/* About how many bytes the parsed value would take. The text need not be valid. */
size_t json_parsed_size(struct span text);
/* About how many bytes a value takes now. */
size_t json_held_size(json_t *value);
