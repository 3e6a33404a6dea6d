#include "base/library.h"

#include <dlfcn.h>

int library_load(const char *file, const struct library_function *functions, size_t count,
                 const char *need, struct error *err) {
    void *library = dlopen(file, RTLD_NOW);
    bool is_loaded = library;
    for (size_t i = 0; is_loaded && i < count; i++) {
        *functions[i].address = dlsym(library, functions[i].name);
        is_loaded = *functions[i].address;
    }
    return is_loaded ? 0 : error_set(err, ERR_UNSUPPORTED, "%s: %s", need, dlerror());
}
