/* Numbers of bytes as people write them. */
#pragma once

#include "base/error.h"

/* "512", "10MiB", "1.5 GB", in any case. K, M, G, T and P count in 1000s, and with "i" in 1024s. */
MUST_USE bool size_parse(const char *text, int64_t *bytes);
/* "1.5 GiB", to free. */
char *size_format(int64_t bytes);
