#include "cli/ssh/library.h"

#include "base/library.h"

#ifdef __APPLE__
#define LIBRARY_NAME "libssh.4.dylib"
#else
#define LIBRARY_NAME "libssh.so.4"
#endif

struct libssh libssh;

int libssh_load(struct error *err) {
#define ROW(name) {#name, (void **)&libssh.name},
    static const struct library_function functions[] = {LIBSSH_FUNCTIONS(ROW)};
    return library_load(LIBRARY_NAME, functions, ARRAY_SIZE(functions), "SSH needs libssh", err);
}
