#include "cli/ssh/library.h"

#include "base/library.h"

#define LIBRARY_NAME LIBRARY_FILE(ssh, 4)

struct libssh libssh;

int libssh_load(struct error *err) {
#define ROW(name) {#name, (void **)&libssh.name},
    static const struct library_function functions[] = {LIBSSH_FUNCTIONS(ROW)};
    return library_load(LIBRARY_NAME, functions, ARRAY_SIZE(functions), "SSH needs libssh", err);
}
