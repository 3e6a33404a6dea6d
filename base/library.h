/* Loads a heavy library only once it is needed, so that every other command starts quickly. */
#pragma once

#include "base/error.h"

#ifdef __APPLE__
#define LIBRARY_FILE(name, version) "lib" #name "." #version ".dylib"
#else
#define LIBRARY_FILE(name, version) "lib" #name ".so." #version
#endif

struct library_function {
    const char *name;
    void **address;
};

/* Sets each address. Fails with ERR_UNSUPPORTED and "<need>: <why>". */
MUST_USE int library_load(const char *file, const struct library_function *functions, size_t count,
                          const char *need, struct error *err);
