#include "node/task/container/bundle.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "node/task/container/cgroup_tree.h"

#define INIT_PATH "/dev/init"
#define INIT_ID 65535      /* which no account has, so nothing in the task can signal or trace it */
#define MAX_PROCESSES 8192 /* and threads */
#define MIN_CPU_SHARES 2
#define MAX_CPU_SHARES 262144

static const struct {
    const char *target, *type, *options;
} kernel_mounts[] = {
    {"/proc", "proc", "nosuid,nodev,noexec"},
    {"/dev", "tmpfs", "nosuid,mode=755,size=64k"},
    {"/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0600"},
    {"/dev/shm", "tmpfs", "nosuid,nodev,mode=1777"},
    {"/dev/mqueue", "mqueue", "nosuid,nodev,noexec"},
    {"/sys", "sysfs", "nosuid,nodev,noexec,ro"},
    {"/sys/fs/cgroup", "cgroup", "nosuid,nodev,noexec,ro"},
    {"/tmp", "tmpfs", "nosuid,nodev,mode=1777"},
};

/* These trust user 0 even without capabilities, or tell of the host's processes. */
static const char read_only_paths[] = "/proc/bus,/proc/fs,/proc/irq,/proc/sys,/proc/sysrq-trigger";
static const char masked_paths[] =
    "/proc/acpi,/proc/asound,/proc/kcore,/proc/keys,/proc/latency_stats,/proc/sched_debug,"
    "/proc/scsi,/proc/timer_list,/sys/firmware,/sys/devices/virtual/powercap";

struct layout {
    const struct isolation *isolation;
    json_t *mounts, *masked;
};

static json_t *list_of(const char *with_commas) {
    json_t *list = json_array();
    AUTO_FREE char *copy = xstrdup(with_commas);
    for (char *rest = copy, *item; (item = strsep(&rest, ","));)
        json_array_append_new(list, json_string(item));
    return list;
}

static void add_mount(struct layout *layout, const char *source, const char *target,
                      const char *type, const char *options) {
    json_array_append_new(layout->mounts,
                          json_pack("{ss ss ss so}", "source", source, "destination", target,
                                    "type", type, "options", list_of(options)));
}

static void mask_private_paths(struct layout *layout, const char *source, const char *target) {
    VEC_EACH (char, path, &layout->isolation->private_paths) {
        AUTO_FREE char *real = realpath(path, NULL);
        const char *rest = real ? text_after(real, text_equal(source, "/") ? "" : source) : NULL;
        if (rest && *rest == '/')
            json_array_append_new(layout->masked, json_sprintf("%s%s", target, rest));
    }
}

/* Not recursive: a mount beneath the source would stay writable. */
static int add_bind(struct layout *layout, const struct bind *bind, struct error *err) {
    AUTO_FREE char *source = realpath(bind->source, NULL);
    if (!source)
        return bind->optional && errno == ENOENT ? 0 : error_errno(err, "bind %s", bind->source);
    add_mount(layout, source, bind->target, "bind", "bind,nosuid,nodev,ro");
    mask_private_paths(layout, source, bind->target);
    return 0;
}

static bool is_provided(const struct isolation *isolation, const char *target) {
    for (size_t i = 0; i < ARRAY_SIZE(kernel_mounts); i++)
        if (text_equal(kernel_mounts[i].target, target))
            return true;
    VEC_EACH (struct bind, bind, &isolation->binds)
        if (text_equal(bind->target, target))
            return true;
    VEC_EACH (struct bind, volume, &isolation->volumes)
        if (text_equal(volume->target, target))
            return true;
    return false;
}

/* A link is made again, since on the host it would lead elsewhere. */
static int add_rootfs_entry(struct layout *layout, const char *name, struct error *err) {
    AUTO_FREE char *source = xasprintf("%s/%s", layout->isolation->rootfs, name);
    AUTO_FREE char *target = xasprintf("/%s", name);
    if (text_equal(name, ".") || text_equal(name, "..") || is_provided(layout->isolation, target))
        return 0;
    char link[PATH_MAX] = "";
    if (readlink(source, link, sizeof(link) - 1) < 0)
        return add_bind(layout, &(struct bind){.source = source, .target = target}, err);
    AUTO_FREE char *path = xasprintf(BUNDLE_ROOT "%s", target);
    return symlink(link, path) < 0 ? error_errno(err, "link %s", target) : 0;
}

/* Entry by entry: were the folder itself the root, runc would make mount points in it. */
static int add_rootfs(struct layout *layout, struct error *err) {
    DIR *entries = opendir(layout->isolation->rootfs);
    if (!entries)
        return error_errno(err, "open the rootfs %s", layout->isolation->rootfs);
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(entries));)
        result = add_rootfs_entry(layout, entry->d_name, err);
    closedir(entries);
    return result;
}

static int add_all_mounts(struct layout *layout, struct error *err) {
    const struct isolation *isolation = layout->isolation;
    for (size_t i = 0; i < ARRAY_SIZE(kernel_mounts); i++)
        add_mount(layout, kernel_mounts[i].type, kernel_mounts[i].target, kernel_mounts[i].type,
                  kernel_mounts[i].options);
    if (directory_make(BUNDLE_ROOT, 0755, err) < 0 ||
        add_bind(layout, &(struct bind){.source = isolation->init, .target = INIT_PATH}, err) < 0 ||
        (*isolation->rootfs && add_rootfs(layout, err) < 0))
        return -1;
    VEC_EACH (struct bind, bind, &isolation->binds)
        if (add_bind(layout, bind, err) < 0)
            return -1;
    return 0;
}

static json_t *describe_init(void) {
    return json_pack("{s[ss] ss s{si si} s{} sb}", "args", INIT_PATH, "-P", "cwd", "/", "user",
                     "uid", INIT_ID, "gid", INIT_ID, "capabilities", "noNewPrivileges", true);
}

static json_t *describe_namespaces(const struct isolation *isolation) {
    json_t *all = json_pack("[{ss} {ss} {ss} {ss} {ss}]", "type", "mount", "type", "pid", "type",
                            "ipc", "type", "uts", "type", "cgroup");
    if (*isolation->network)
        json_array_append_new(all,
                              json_pack("{ss ss}", "type", "network", "path", isolation->network));
    return all;
}

static json_t *describe_limits(const struct isolation *isolation) {
    json_int_t bytes = isolation->memory_mb * (json_int_t)MIB;
    json_int_t shares = MIN(MAX(isolation->cpu_mhz, MIN_CPU_SHARES), MAX_CPU_SHARES);
    /* Either way no swap. Version 1 has a limit for it only if the kernel was booted so. */
    json_t *memory = cgroups_are_unified() ? json_pack("{sI sI}", "limit", bytes, "swap", bytes)
                                           : json_pack("{sI si}", "limit", bytes, "swappiness", 0);
    return json_pack("{so s{sI} s{si} s[{sb ss}]}", "memory", memory, "cpu", "shares", shares,
                     "pids", "limit", MAX_PROCESSES, "devices", "allow", false, "access", "rwm");
}

int bundle_write(const struct isolation *isolation, struct error *err) {
    json_auto_t *mounts = json_array();
    json_auto_t *masked = list_of(masked_paths);
    if (add_all_mounts(&(struct layout){isolation, mounts, masked}, err) < 0)
        return -1;
    /* In version 1, runc takes a bare name to be beneath the cgroup of its caller. */
    AUTO_FREE char *cgroup = cgroups_are_unified() ? cgroup_tree_place(isolation->cgroup, err)
                                                   : xstrdup(isolation->cgroup);
    if (!cgroup)
        return -1;
    json_auto_t *config = json_pack(
        "{ss so s{ss sb} sO s{so so ss sO so}}", "ociVersion", "1.0.2", "process", describe_init(),
        "root", "path", BUNDLE_ROOT, "readonly", true, "mounts", mounts, "linux", "namespaces",
        describe_namespaces(isolation), "resources", describe_limits(isolation), "cgroupsPath",
        cgroup, "maskedPaths", masked, "readonlyPaths", list_of(read_only_paths));
    if (json_dump_file(config, "config.json", JSON_COMPACT) < 0)
        return error_errno(err, "write the container's configuration");
    return 0;
}
