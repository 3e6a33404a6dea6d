#include "store/sqlite_library.h"

#include <uv.h>

#include "base/library.h"
#include "base/memory.h"

struct sqlite_functions sqlite;

static int result;
static struct error failure;

static void load(void) {
#define ROW(name) {"sqlite3_" #name, (void **)&sqlite.name},
    static const struct library_function functions[] = {SQLITE_FUNCTIONS(ROW)};
    result = library_load(LIBRARY_FILE(sqlite3, 0), functions, ARRAY_SIZE(functions),
                          "a server needs SQLite", &failure);
}

int sqlite_load(struct error *err) {
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, load);
    if (result < 0)
        *err = failure;
    return result;
}
