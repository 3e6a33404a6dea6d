/* SHA-256, in the lower-case hex that sha256sum prints. */
#pragma once

#include "base/buf.h"

#define SHA256_HEX_DIGITS 64

struct sha256_hex {
    char text[SHA256_HEX_DIGITS + 1];
};

struct sha256_hex sha256_of(struct span data);

/* For data that comes in pieces. */
struct sha256 *sha256_begin(void);
void sha256_add(struct sha256 *sum, struct span data);
/* Frees `sum`. */
struct sha256_hex sha256_end(struct sha256 *sum);
