#include "base/format.h"

#include <inttypes.h>

int format_check(int64_t found, int known, struct error *err) {
    if (found <= known)
        return 0;
    return error_set(err, ERR_UNSUPPORTED,
                     "written by a newer orch in format %" PRId64 "; this one reads format %d. "
                     "Run the release that wrote it, or a later one",
                     found, known);
}
