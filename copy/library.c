#include "copy/library.h"

#include <dlfcn.h>
#include <iconv.h>
#include <langinfo.h>

#include "copy/copy.h"

#define LIBRARY_NAME "libarchive.so.13"

struct library lib;

/* libarchive opens these converters for file names. Their first use reads a list of modules to
 * load, which must not come from the task's root. They stay open, so that nothing is unloaded. */
static int load_converters(struct error *err) {
    static iconv_t converters[2];
    converters[0] = iconv_open("UTF-8", nl_langinfo(CODESET));
    converters[1] = iconv_open(nl_langinfo(CODESET), "UTF-8");
    if ((intptr_t)converters[0] == -1 || (intptr_t)converters[1] == -1)
        return error_errno(err, "load the converters for names");
    return 0;
}

int copy_load(struct error *err) {
#define ROW(name) {#name, (void **)&lib.name},
    static const struct {
        const char *name;
        void **address;
    } functions[] = {LIBRARY_FUNCTIONS(ROW)};
    void *library = dlopen(LIBRARY_NAME, RTLD_NOW);
    bool loaded = library;
    for (size_t i = 0; loaded && i < ARRAY_SIZE(functions); i++) {
        *functions[i].address = dlsym(library, functions[i].name);
        loaded = *functions[i].address;
    }
    if (!loaded)
        return error_set(err, ERR_UNSUPPORTED, "copying needs libarchive: %s", dlerror());
    return load_converters(err);
}
