/* The shim's static programs, which are embedded in orch. */
#pragma once

#include "base/buf.h"

struct shim_program {
    const char *machine; /* as `uname -m` prints it */
    const char *digest;  /* the first 16 hex digits of the program's SHA-256 */
    struct span bytes;
};

/* The package has one for x86_64 and one for aarch64; other builds only that of their machine. */
const struct shim_program *shim_programs(size_t *count);
