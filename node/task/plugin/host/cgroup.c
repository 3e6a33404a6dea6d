#include "node/task/plugin/host/cgroup.h"

#include <errno.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "node/task/container/cgroup_tree.h"

#define REMOVE_TRIES 250
#define REMOVE_PAUSE_MS 20
#define MAX_OPEN_FOLDERS 8

/* In version 1 a plugin is told only of the cpuset. Nomad's library works out the other folders
 * from the allocation and the task, so they have to be where Nomad has them. */
#define V1_PARENT "nomad"
#define V1_CPUSETS CGROUP_MOUNT "/cpuset/" V1_PARENT
static const char *const v1_controllers[] = {"freezer", "cpu", "memory", "cpuset"};

char *plugin_cgroup_choose(const Drv__TaskConfig *task, struct error *err) {
    if (geteuid() != 0) {
        error_set(err, ERR_DENIED, "the agent does not run as root");
        return NULL;
    }
    AUTO_FREE char *name = xasprintf("%s.%s", task->alloc_id, task->name);
    if (!cgroups_are_unified())
        return xasprintf(V1_CPUSETS "/%s", name);
    /* The suffix keeps a task's name from making it look like one of systemd's units. */
    AUTO_FREE char *own_name = xasprintf("%s.task", name);
    AUTO_FREE char *path = cgroup_tree_place(own_name, err);
    return path ? xasprintf(CGROUP_MOUNT "%s", path) : NULL;
}

static void list_folders(const char *folder, struct strings *folders) {
    const char *name = text_after(folder, V1_CPUSETS "/");
    for (size_t i = 0; name && i < ARRAY_SIZE(v1_controllers); i++)
        strings_adopt(folders,
                      xasprintf(CGROUP_MOUNT "/%s/" V1_PARENT "/%s", v1_controllers[i], name));
    if (!name && text_after(folder, CGROUP_MOUNT "/"))
        strings_add(folders, folder);
}

/* A new cpuset of version 1 has no processors and no memory, and so takes no process. */
static int inherit_setting(const char *folder, const char *file, struct error *err) {
    AUTO_FREE char *own_path = xasprintf("%s/%s", folder, file);
    AUTO_FREE char *parents_path = xasprintf("%s/../%s", folder, file);
    AUTO_BUF struct buf own = {0};
    AUTO_BUF struct buf parents = {0};
    if (file_read(own_path, 64 * KIB, &own, err) < 0 ||
        file_read(parents_path, 64 * KIB, &parents, err) < 0)
        return -1;
    if (text_equal(buf_text(&own), "\n") && !cgroup_write(folder, file, buf_text(&parents)))
        return error_errno(err, "write %s", own_path);
    return 0;
}

static int fill_cpuset(const char *folder, struct error *err) {
    if (inherit_setting(folder, "cpuset.cpus", err) < 0)
        return -1;
    return inherit_setting(folder, "cpuset.mems", err);
}

int plugin_cgroup_create(const char *folder, struct error *err) {
    CLEANUP(strings_clear) struct strings folders = {0};
    list_folders(folder, &folders);
    VEC_EACH (char, each, &folders) {
        /* Not directory_make, which would make plain folders where a controller is not mounted. */
        AUTO_FREE char *parent = xstrndup(each, (size_t)(strrchr(each, '/') - each));
        if ((mkdir(parent, 0755) < 0 && errno != EEXIST) ||
            (mkdir(each, 0755) < 0 && errno != EEXIST))
            return error_errno(err, "create %s", each);
    }
    if (!text_after(folder, V1_CPUSETS "/"))
        return 0;
    return fill_cpuset(V1_CPUSETS, err) < 0 ? -1 : fill_cpuset(folder, err);
}

int plugin_cgroup_check(const char *folder, struct error *err) {
    static const char *const limits[] = {"memory.max", "cpu.weight"};
    for (size_t i = 0; cgroups_are_unified() && i < ARRAY_SIZE(limits); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, limits[i]);
        if (access(path, F_OK) < 0)
            return error_set(err, ERR_UNSUPPORTED, "the cgroup %s lacks the %.*s controller",
                             folder, (int)strcspn(limits[i], "."), limits[i]);
    }
    return 0;
}

static void kill_process(void *ctx, pid_t pid) {
    if (pid != getpid())
        kill(pid, SIGKILL);
}

static int clear_cgroup(const char *path, const struct stat *status, int type, struct FTW *place) {
    if (type == FTW_DP) {
        cgroup_for_each_process(path, kill_process, NULL);
        cgroup_write(path, "freezer.state", "THAWED"); /* in version 1, or none of them would end */
        rmdir(path);
    }
    return 0;
}

static int remove_tree(const char *folder, struct error *err) {
    /* From Linux 5.14 on, this also gets processes that fork faster than they are listed. */
    cgroup_write(folder, "cgroup.kill", "1");
    for (int tries = 0; rmdir(folder) < 0 && errno != ENOENT; tries++) {
        if (errno != EBUSY || tries == REMOVE_TRIES)
            return error_errno(err, "remove the cgroup %s", folder);
        nftw(folder, clear_cgroup, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
        poll(NULL, 0, REMOVE_PAUSE_MS);
    }
    return 0;
}

int plugin_cgroup_remove(const char *folder, struct error *err) {
    CLEANUP(strings_clear) struct strings folders = {0};
    list_folders(folder, &folders);
    int result = 0;
    VEC_EACH (char, each, &folders)
        if (remove_tree(each, err) < 0)
            result = -1;
    return result;
}
