/* Numbers of bytes as people write them. */
#pragma once

#include "base/hcl.h"

/* "512", "10MiB", "1.5 GB", in any case. K, M, G, T and P count in 1000s, and with "i" in 1024s. */
MUST_USE bool size_parse(const char *text, int64_t *bytes);
/* "1.5 GiB", to free. */
char *size_format(int64_t bytes);
/* Replaces the text that `item` has put at `key` with its number. */
MUST_USE int size_convert_item(const struct hcl_item *item, json_t *spec, const char *key,
                               struct error *err);
/* Adds the number at `key` to `object` as the text "Size", which is empty for 0. */
void size_describe(json_t *object, const char *key);
