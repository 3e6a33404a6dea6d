/* Standard, padded base64. */
#pragma once

#include "base/buf.h"

/* Both append to `out`. Decoding text that is not base64 returns false and appends nothing. */
void base64_encode(struct buf *out, struct span data);
MUST_USE bool base64_decode(struct buf *out, struct span text);
