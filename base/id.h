/* Randomness from the kernel, and UUIDs made of it. */
#pragma once

#include "base/memory.h"

void random_fill(void *out, size_t len);
/* Between half of `value` and all of it, so that peers do not retry in step. */
uint64_t random_jitter(uint64_t value);

/* A new random UUID, to free. */
char *id_new(void);
/* Whether `text` is a whole UUID in lower case. */
bool id_is_valid(const char *text);
