#include "base/descriptors.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#define PROBED_AT_ONCE 128

size_t descriptors_limit(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    return MIN(limit.rlim_cur, INT_MAX);
}

/* From the top, because the kernel hands out the lowest number: one probe is usually enough. */
int descriptors_check(size_t kept, const char *who, struct error *err) {
    size_t limit = descriptors_limit(), unused = 0;
    for (size_t next = limit; next && unused < kept;) {
        struct pollfd probes[PROBED_AT_ONCE];
        size_t count = MIN(next, ARRAY_SIZE(probes));
        for (size_t i = 0; i < count; i++)
            probes[i] = (struct pollfd){.fd = (int)--next};
        TEMP_FAILURE_RETRY(poll(probes, count, 0));
        for (size_t i = 0; i < count; i++)
            unused += probes[i].revents == POLLNVAL;
    }
    if (unused >= kept)
        return 0;
    return error_set(err, ERR_FULL, "%s is out of file descriptors: its limit is %zu", who, limit);
}
