/* Numbers of bytes as people write them. */
#pragma once

#include "base/record.h"

/* "512", "10MiB", "1.5 GB", in any case. K, M, G, T and P count in 1000s, and with "i" in 1024s. */
MUST_USE bool size_parse(const char *text, int64_t *bytes);
/* Adds the number at `key` to `object` as the text "Size", which is empty for 0. */
void size_describe(json_t *object, const char *key);
