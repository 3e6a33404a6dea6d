/* Takes the place of copy/library.c in the shim, which links libarchive instead of loading it. */
#include "copy/copy.h"
#include "copy/library.h"

#define ROW(name) name,
struct library lib = {LIBRARY_FUNCTIONS(ROW)};

int copy_load(struct error *err) {
    return 0;
}
