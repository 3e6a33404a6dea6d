#include "copy/library.h"

#include <iconv.h>
#include <langinfo.h>

#include "base/library.h"
#include "copy/copy.h"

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
    static const struct library_function functions[] = {LIBRARY_FUNCTIONS(ROW)};
    if (library_load(LIBRARY_NAME, functions, ARRAY_SIZE(functions), "copying needs libarchive",
                     err) < 0)
        return -1;
    return load_converters(err);
}
