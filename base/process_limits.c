#include "base/process_limits.h"

#include "base/file.h"
#include "base/text.h"
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

#define PROBED_AT_ONCE 128

size_t descriptors_limit(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    return MIN(limit.rlim_cur, INT_MAX);
}

/* Probes from the highest number down: the kernel hands out the lowest, so one probe is usually
 * enough. */
int descriptors_check(size_t reserved, const char *who, struct error *err) {
    size_t limit = descriptors_limit(), unused = 0;
    for (size_t next = limit; next && unused < reserved;) {
        struct pollfd probes[PROBED_AT_ONCE];
        size_t count = MIN(next, ARRAY_SIZE(probes));
        for (size_t i = 0; i < count; i++)
            probes[i] = (struct pollfd){.fd = (int)--next};
        TEMP_FAILURE_RETRY(poll(probes, count, 0));
        for (size_t i = 0; i < count; i++)
            unused += probes[i].revents == POLLNVAL;
    }
    if (unused >= reserved)
        return 0;
    return error_set(err, ERR_FULL, "%s is out of file descriptors: its limit is %zu", who, limit);
}

#define MAX_FILE_BYTES (64 * KIB)

/* `membership` is /proc/self/cgroup, and `marker` what precedes the cgroup's path there. */
static uint64_t cgroup_limit(const char *membership, const char *marker, const char *mount,
                             const char *file) {
    const char *start = strstr(membership, marker);
    uint64_t least = UINT64_MAX;
    if (!start)
        return least;
    start += strlen(marker);
    AUTO_FREE char *cgroup = xasprintf("%.*s/", (int)strcspn(start, "\n"), start);
    for (char *slash; (slash = strrchr(cgroup, '/'));) {
        *slash = '\0';
        AUTO_FREE char *path = xasprintf("%s%s/%s", mount, cgroup, file);
        AUTO_BUF struct buf text = {0};
        struct error ignored;
        if (file_read(path, MAX_FILE_BYTES, &text, &ignored) == 0)
            least = MIN(least, strtoull(buf_text(&text), NULL, 10) ?: UINT64_MAX); /* or "max" */
    }
    return least;
}

uint64_t memory_limit_bytes(void) {
    struct rlimit address_space, data;
    getrlimit(RLIMIT_AS, &address_space);
    getrlimit(RLIMIT_DATA, &data);
    uint64_t least =
        MIN(uv_get_total_memory(), (uint64_t)MIN(address_space.rlim_cur, data.rlim_cur));
    AUTO_BUF struct buf membership = {0};
    struct error ignored;
    if (file_read("/proc/self/cgroup", MAX_FILE_BYTES, &membership, &ignored) < 0)
        return least;
    const char *text = buf_text(&membership);
    uint64_t of_v1 =
        cgroup_limit(text, ":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes");
    uint64_t of_v2 = cgroup_limit(text, "0::", "/sys/fs/cgroup", "memory.max");
    return MIN(least, MIN(of_v1, of_v2));
}
