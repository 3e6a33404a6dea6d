#include "cli/render/confine.h"

#include <errno.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

#define MAX_ADDED_MEMORY_BYTES (128 * MIB)
#define MAX_CPU_SECONDS 2
#define MAX_SECONDS 30

static int lower_limit(int resource, rlim_t most) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_cur = limit.rlim_max = MIN(most, limit.rlim_max);
    return setrlimit(resource, &limit);
}

static int filter_calls(struct error *err) {
    static const int allowed[] = {
        SCMP_SYS(read),       SCMP_SYS(write),      SCMP_SYS(brk),
        SCMP_SYS(munmap),     SCMP_SYS(mremap),     SCMP_SYS(madvise),
        SCMP_SYS(exit_group), SCMP_SYS(sigaltstack) /* for the sanitizer */};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int result = filter ? seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1,
                                           SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0))
                        : -ENOMEM;
    for (size_t i = 0; i < ARRAY_SIZE(allowed) && !result; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
    errno = -(result ? result : seccomp_load(filter));
    result = errno ? error_errno(err, "filter the renderer's system calls") : 0;
    seccomp_release(filter);
    return result;
}

int confine(size_t max_output_bytes, struct error *err) {
    AUTO_BUF struct buf sizes = {0};
    if (file_read("/proc/self/statm", KIB, &sizes, err) < 0)
        return -1;
    rlim_t mapped_bytes = strtoull(buf_text(&sizes), NULL, 10) * (rlim_t)getpagesize();
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct no_capabilities[_LINUX_CAPABILITY_U32S_3] = {0};
    if (lower_limit(RLIMIT_AS, mapped_bytes + MAX_ADDED_MEMORY_BYTES) < 0 ||
        lower_limit(RLIMIT_CPU, MAX_CPU_SECONDS) < 0 ||
        lower_limit(RLIMIT_FSIZE, max_output_bytes) < 0 ||
        syscall(SYS_capset, &header, no_capabilities) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(err, "limit the renderer");
    alarm(MAX_SECONDS);
    return filter_calls(err);
}
