#include "node/task/container/cgroup_tree.h"

#include <errno.h>
#include <mntent.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define PARENT_VARIABLE "ORCH_TASKS_CGROUP"
#define OTHERS "/init" /* takes the processes that were in the parent itself */
#define MAX_FILE_BYTES (64 * KIB)
#define VACATE_TRIES 100
#define VACATE_PAUSE_MS 10
#define PARENT_WAIT_MS 10000 /* longer than RestartSec of orch-tasks.service */
#define PARENT_PAUSE_MS 100

static const char *const needed_controllers[] = {"memory", "cpu", "pids"};

struct parent {
    char *path;   /* beneath CGROUP_MOUNT; empty for the root */
    bool is_ours; /* it is delegated to orch, or is the root that orch sees */
};

static void parent_clear(struct parent *parent) {
    free(parent->path);
}

static int find_parent(struct parent *parent, struct error *err) {
    const char *named = getenv(PARENT_VARIABLE) ?: "";
    if (*named && (*named != '/' || strstr(named, "/..")))
        return error_set(err, ERR_INVALID,
                         PARENT_VARIABLE " must be a path as /proc/PID/cgroup shows it");
    if (*named) {
        *parent = (struct parent){xstrdup(named), .is_ours = true};
        return 0;
    }
    AUTO_BUF struct buf membership = {0};
    if (file_read("/proc/self/cgroup", MAX_FILE_BYTES, &membership, err) < 0)
        return -1;
    const char *own = strstr(buf_text(&membership), "0::/");
    if (!own || text_after(own, "0::/.."))
        return error_set(err, ERR_UNSUPPORTED, "the agent's cgroup is not in " CGROUP_MOUNT);
    own += strlen("0::");
    parent->path = xstrndup(own, strcspn(own, "\n"));
    *strrchr(parent->path, '/') = '\0';
    parent->is_ours = !*parent->path;
    return 0;
}

static int read_controllers(const char *folder, struct strings *names, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/cgroup.controllers", folder);
    AUTO_BUF struct buf text = {0};
    if (file_read(path, MAX_FILE_BYTES, &text, err) < 0)
        return -1;
    AUTO_FREE char *words = xstrdup(buf_text(&text));
    for (char *rest = words, *word; (word = strtok_r(rest, " \n", &rest));)
        strings_add(names, word);
    return 0;
}

static bool is_mounted_as_version_1(const char *controller) {
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    if (!mounts)
        return false;
    bool found = false;
    struct mntent mount;
    char line[4 * KIB];
    while (!found && getmntent_r(mounts, &mount, line, sizeof(line)))
        found = text_equal(mount.mnt_type, "cgroup") && hasmntopt(&mount, controller);
    endmntent(mounts);
    return found;
}

static int check_version_1(struct error *err) {
    for (size_t i = 0; i < ARRAY_SIZE(needed_controllers); i++)
        if (!is_mounted_as_version_1(needed_controllers[i]))
            return error_set(err, ERR_UNSUPPORTED, "the %s cgroup controller is not mounted",
                             needed_controllers[i]);
    return 0;
}

static int check_writable(const char *folder, struct error *err) {
    if (access(folder, W_OK) < 0)
        return error_errno(err, "tasks' cgroups cannot be made in %s", folder);
    return 0;
}

/* The driver's health is decided once, perhaps just while systemd restarts the parent's unit. */
static void await_parent(const char *folder) {
    for (int waited_ms = 0; waited_ms < PARENT_WAIT_MS && access(folder, F_OK) < 0;
         waited_ms += PARENT_PAUSE_MS)
        poll(NULL, 0, PARENT_PAUSE_MS);
}

int cgroup_tree_check(struct error *err) {
    if (!cgroups_are_unified())
        return check_version_1(err);
    CLEANUP(parent_clear) struct parent parent = {0};
    if (find_parent(&parent, err) < 0)
        return -1;
    AUTO_FREE char *folder = xasprintf(CGROUP_MOUNT "%s", parent.path);
    if (parent.is_ours)
        await_parent(folder);
    if (check_writable(folder, err) < 0)
        return -1;
    /* A parent that is not ours gets its controllers from the root, when a task starts. */
    const char *source = parent.is_ours ? folder : CGROUP_MOUNT;
    CLEANUP(strings_clear) struct strings available = {0};
    if (read_controllers(source, &available, err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(needed_controllers); i++)
        if (!strings_contain(&available, needed_controllers[i]))
            return error_set(err, ERR_UNSUPPORTED, "the cgroup %s lacks the %s controller", source,
                             needed_controllers[i]);
    return 0;
}

static void move_process(void *folder, pid_t pid) {
    AUTO_FREE char *text = xasprintf("%d", pid);
    cgroup_write(folder, "cgroup.procs", text); /* it may have ended */
}

/* The kernel refuses `memory` while the cgroup holds a process, unless it is the machine's root. */
static int vacate(const char *folder, struct error *err) {
    AUTO_FREE char *others = xasprintf("%s" OTHERS, folder);
    for (int tries = 0; !cgroup_write(folder, "cgroup.subtree_control", "+memory"); tries++) {
        if (errno != EBUSY || tries == VACATE_TRIES || (mkdir(others, 0755) < 0 && errno != EEXIST))
            return error_errno(err, "enable the memory controller in %s", folder);
        if (tries) /* a process that is exiting cannot be moved */
            poll(NULL, 0, VACATE_PAUSE_MS);
        cgroup_for_each_process(folder, move_process, others);
    }
    return 0;
}

/* Only once the cgroup is vacated: with a process in it, `cpu` would turn its subtree threaded. */
static int enable_controllers(const char *folder, struct error *err) {
    CLEANUP(strings_clear) struct strings available = {0};
    if (read_controllers(folder, &available, err) < 0)
        return -1;
    VEC_EACH (char, name, &available) {
        AUTO_FREE char *change = xasprintf("+%s", name);
        cgroup_write(folder, "cgroup.subtree_control", change); /* its user reports a missing one */
    }
    return 0;
}

/* From the root down to `folder`, as runc does. These cgroups are not ours, so none is vacated, and
 * the first refusal of `memory` ends it: `cpu` would turn that subtree threaded. */
static void enable_on_ancestors(const char *folder) {
    for (const char *end = folder + strlen(CGROUP_MOUNT);; end = strchrnul(end + 1, '/')) {
        AUTO_FREE char *ancestor = xstrndup(folder, (size_t)(end - folder));
        if (!cgroup_write(ancestor, "cgroup.subtree_control", "+memory"))
            return;
        cgroup_write(ancestor, "cgroup.subtree_control", "+cpu");
        cgroup_write(ancestor, "cgroup.subtree_control", "+pids");
        if (!*end)
            return;
    }
}

char *cgroup_tree_place(const char *name, struct error *err) {
    CLEANUP(parent_clear) struct parent parent = {0};
    if (find_parent(&parent, err) < 0)
        return NULL;
    AUTO_FREE char *folder = xasprintf(CGROUP_MOUNT "%s", parent.path);
    if (!parent.is_ours) {
        enable_on_ancestors(folder);
    } else if (check_writable(folder, err) < 0 || vacate(folder, err) < 0 ||
               enable_controllers(folder, err) < 0) {
        err->code = ERR_UNAVAILABLE;
        return NULL;
    }
    return xasprintf("%s/%s", parent.path, name);
}
