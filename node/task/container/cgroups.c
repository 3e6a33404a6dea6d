#include "node/task/container/cgroups.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define MICROSECOND_NS 1000
#define UNIFIED ""
#define MAX_PROCESS_LIST_BYTES (32 * MIB) /* for as many IDs as the kernel has */

bool cgroups_are_unified(void) {
    struct statfs system;
    return statfs(CGROUP_MOUNT, &system) == 0 && system.f_type == CGROUP2_SUPER_MAGIC;
}

bool cgroup_write(const char *folder, const char *file, const char *text) {
    AUTO_FREE char *path = xasprintf("%s/%s", folder, file);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, text, strlen(text)) >= 0;
}

void cgroup_for_each_process(const char *folder, void (*visit)(void *ctx, pid_t pid), void *ctx) {
    AUTO_FREE char *path = xasprintf("%s/cgroup.procs", folder);
    AUTO_BUF struct buf content = {0};
    struct error ignored;
    if (file_read(path, MAX_PROCESS_LIST_BYTES, &content, &ignored) < 0)
        return;
    AUTO_FREE char *lines = xstrdup(buf_text(&content));
    int64_t pid; /* 0 for a process of another PID namespace */
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));)
        if (text_to_int(line, 1, INT32_MAX, &pid))
            visit(ctx, (pid_t)pid);
}

int cgroups_join(const struct string_map *cgroups, struct error *err) {
    for (size_t i = 0; i < cgroups->count; i++)
        if (!cgroup_write(cgroups->pairs[i].value, "cgroup.procs", "0"))
            return error_errno(err, "join the cgroup %s", cgroups->pairs[i].value);
    return 0;
}

/* The number after `key` at the start of a line; -1 if there is none. */
static int64_t read_counter(const struct string_map *cgroups, const char *controller,
                            const char *file, const char *key) {
    const char *folder = string_map_get(cgroups, controller);
    if (!folder)
        return -1;
    AUTO_FREE char *path = xasprintf("%s/%s", folder, file);
    AUTO_BUF struct buf content = {0};
    struct error err;
    if (file_read(path, 64 * KIB, &content, &err) < 0)
        return -1;
    AUTO_FREE char *lines = xstrdup(buf_text(&content));
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        const char *digits = text_after(line, key);
        int64_t value;
        if (digits && text_to_int(digits, 0, INT64_MAX, &value))
            return value;
    }
    return -1;
}

static bool is_version_1(const struct string_map *cgroups) {
    return string_map_get(cgroups, "memory");
}

static struct task_usage measure_version_1(const struct string_map *cgroups) {
    return (struct task_usage){
        .user_cpu_ns = read_counter(cgroups, "cpuacct", "cpuacct.usage_user", ""),
        .system_cpu_ns = read_counter(cgroups, "cpuacct", "cpuacct.usage_sys", ""),
        .rss_bytes = read_counter(cgroups, "memory", "memory.stat", "total_rss "),
        .cache_bytes = read_counter(cgroups, "memory", "memory.stat", "total_cache "),
        .swap_bytes = read_counter(cgroups, "memory", "memory.stat", "total_swap "),
        .max_bytes = read_counter(cgroups, "memory", "memory.max_usage_in_bytes", ""),
    };
}

static struct task_usage measure_version_2(const struct string_map *cgroups) {
    return (struct task_usage){
        .user_cpu_ns = read_counter(cgroups, UNIFIED, "cpu.stat", "user_usec ") * MICROSECOND_NS,
        .system_cpu_ns =
            read_counter(cgroups, UNIFIED, "cpu.stat", "system_usec ") * MICROSECOND_NS,
        .rss_bytes = read_counter(cgroups, UNIFIED, "memory.stat", "anon "),
        .cache_bytes = read_counter(cgroups, UNIFIED, "memory.stat", "file "),
        .swap_bytes = read_counter(cgroups, UNIFIED, "memory.swap.current", ""),
        .max_bytes = read_counter(cgroups, UNIFIED, "memory.peak", ""),
    };
}

bool cgroups_measure(const struct string_map *cgroups, struct task_usage *usage) {
    *usage = is_version_1(cgroups) ? measure_version_1(cgroups) : measure_version_2(cgroups);
    return usage->user_cpu_ns >= 0 && usage->system_cpu_ns >= 0;
}

int64_t cgroups_oom_kills(const struct string_map *cgroups) {
    return is_version_1(cgroups)
               ? read_counter(cgroups, "memory", "memory.oom_control", "oom_kill ")
               : read_counter(cgroups, UNIFIED, "memory.events", "oom_kill ");
}
