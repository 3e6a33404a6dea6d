/* Runs a program in a container that runc creates. */
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "node/task/container/cgroup_tree.h"
#include "node/task/container/container.h"
#include "node/task/driver/supervised.h"

/* Of /etc, only what programs need and anyone may know. */
static const char *const default_binds[] = {
    "/bin",
    "/lib",
    "/lib32",
    "/lib64",
    "/sbin",
    "/usr",
    "/etc/alternatives",
    "/etc/bash.bashrc",
    "/etc/group",
    "/etc/hosts",
    "/etc/inputrc",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/profile",
    "/etc/protocols",
    "/etc/resolv.conf",
    "/etc/services",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/terminfo",
};

static const char *const private_paths[] = {
    "/etc/gshadow", "/etc/gshadow-",    "/etc/shadow",          "/etc/shadow-",
    "/etc/ssh",     "/etc/ssl/private", "/etc/pki/tls/private", "/usr/local/etc",
};

static const char *const program_folders[] = {
    "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/usr/libexec/catatonit",
};

static struct {
    const struct node_config *config;
    char *runc, *init;
} self;

static int find_program(const char *name, const char *chosen, char **path, struct error *err) {
    text_replace(path, *chosen ? chosen : name);
    if (*chosen)
        return access(chosen, X_OK) < 0 ? error_errno(err, "%s at %s", name, chosen) : 0;
    for (size_t i = 0; i < ARRAY_SIZE(program_folders); i++) {
        AUTO_FREE char *candidate = xasprintf("%s/%s", program_folders[i], name);
        if (access(candidate, X_OK) == 0) {
            text_replace(path, candidate);
            return 0;
        }
    }
    return error_set(err, ERR_NOT_FOUND, "%s is not installed", name);
}

static int detect(const struct node_config *config, struct error *err) {
    /* runc is looked up first, because running tasks need it even if the driver is disabled. */
    int found = find_program("runc", config->exec.runc_path, &self.runc, err);
    if (!config->exec.enabled)
        return error_set(err, ERR_UNSUPPORTED, "disabled");
    if (geteuid() != 0)
        return error_set(err, ERR_DENIED, "the agent does not run as root");
    if (container_host_is_chrooted())
        return error_set(err, ERR_UNSUPPORTED, "the agent runs in a chroot");
    if (container_check_kernel(err) < 0 || cgroup_tree_check(err) < 0)
        return -1;
    return found < 0 ? -1 : find_program("catatonit", config->exec.init_path, &self.init, err);
}

static void exec_fingerprint(const struct driver *driver, const struct node_config *config,
                             struct driver_info *info) {
    struct error err;
    self.config = config;
    info->detected = info->healthy = detect(config, &err) == 0;
    text_replace(&info->description, info->healthy ? "Healthy" : err.message);
}

static int by_target(const void *a, const void *b) {
    return strcmp((*(struct bind *const *)a)->target, (*(struct bind *const *)b)->target);
}

static void bind_system(struct isolation *isolation) {
    const struct string_map *chosen = self.config->exec.chroot_env;
    for (size_t i = 0; i < chosen->count; i++)
        isolation_bind(isolation, chosen->pairs[i].key, chosen->pairs[i].value)->optional = true;
    for (size_t i = 0; !chosen->count && i < ARRAY_SIZE(default_binds); i++)
        isolation_bind(isolation, default_binds[i], default_binds[i])->optional = true;
    qsort(isolation->binds.items, isolation->binds.count, sizeof(void *), by_target);
}

static int choose_root(struct isolation *isolation, const json_t *config, struct error *err) {
    const json_t *rootfs = json_object_get(config, "rootfs");
    if (!rootfs || json_is_null(rootfs))
        bind_system(isolation);
    else if (strings_contain(self.config->exec.rootfs, json_text_at(config, "rootfs")))
        text_replace(&isolation->rootfs, json_string_value(rootfs));
    else
        return error_set(err, ERR_INVALID,
                         "config: rootfs \"%s\" is not listed in this node's plugin \"exec\"",
                         json_text_at(config, "rootfs"));
    return 0;
}

static void add_task_folders(struct isolation *isolation, const struct task_dir *dir) {
    text_replace(&isolation->alloc_dir, dir->root);
    isolation_add_volume(isolation, dir->shared, "/alloc")->writable = true;
    isolation_add_volume(isolation, dir->logs, "/alloc/logs");
    isolation_add_volume(isolation, dir->local, "/local")->writable = true;
    struct bind *secrets = isolation_add_volume(isolation, dir->secrets, "/secrets");
    secrets->writable = secrets->noexec = true;
}

/* No task here can mount anything, so "bidirectional" has only the one direction. */
static void add_volumes(struct isolation *isolation, const struct vec *mounts) {
    VEC_EACH (const struct task_mount, mount, mounts) {
        struct bind *volume = isolation_add_volume(isolation, mount->host_path, mount->task_path);
        volume->writable = !mount->read_only;
        volume->follows_host = mount->propagation != PROPAGATION_PRIVATE;
    }
}

static void list_private_paths(struct strings *paths) {
    for (size_t i = 0; i < ARRAY_SIZE(private_paths); i++)
        strings_add(paths, private_paths[i]);
    list_agent_paths(self.config, paths);
}

static struct driver_task *exec_start(const struct driver *driver, const struct task_config *config,
                                      struct error *err) {
    CLEANUP(task_launch_freep)
    struct task_launch *launch = supervised_plan(driver, config, "rootfs", err);
    if (!launch)
        return NULL;
    if (!config->resources->memory_mb) { /* runc would take it for no limit */
        error_set(err, ERR_INVALID, "resources: memory must be more than 0");
        return NULL;
    }
    struct isolation *isolation = launch->isolation = record_new(&isolation_type);
    if (choose_root(isolation, config->config, err) < 0)
        return NULL;
    add_task_folders(isolation, config->dir);
    add_volumes(isolation, config->mounts);
    list_private_paths(&isolation->private_paths);
    AUTO_FREE char *cgroup = xasprintf("orch-%s", config->run_id);
    text_replace(&isolation->cgroup, cgroup);
    text_replace(&isolation->runc, self.runc);
    text_replace(&isolation->init, self.init);
    text_replace(&isolation->network, config->network);
    isolation->cpu_mhz = config->resources->cpu_mhz;
    isolation->memory_mb = config->resources->memory_mb;
    text_replace(&launch->directory, "/");
    return supervised_start(config->state_dir, TAKE(launch));
}

static struct driver_task *exec_recover(const struct driver *driver, const char *state_dir,
                                        struct error *err) {
    return supervised_recover(state_dir, self.runc, err);
}

struct network_change {
    char *state_dir, *path;
    bool creates, failed;
    struct error err;
    driver_network_fn *done;
    void *ctx;
};

static void apply_change(void *ctx) {
    struct network_change *change = ctx;
    if (change->creates)
        change->failed = directory_make(change->state_dir, 0700, &change->err) < 0 ||
                         network_namespace_create(change->path, &change->err) < 0;
    else
        change->failed = network_namespace_destroy(change->path, &change->err) < 0;
}

static void on_changed(void *ctx) {
    struct network_change *change = ctx;
    change->done(change->ctx, change->creates && !change->failed ? change->path : NULL,
                 change->failed ? &change->err : NULL);
    free(change->state_dir);
    free(change->path);
    free(change);
}

static void change_network(const char *state_dir, bool creates, driver_network_fn *done,
                           void *ctx) {
    struct network_change *change = NEW(struct network_change);
    *change = (struct network_change){
        .state_dir = xstrdup(state_dir),
        .path = xasprintf("%s/network.ns", state_dir),
        .creates = creates,
        .done = done,
        .ctx = ctx,
    };
    loop_work(apply_change, on_changed, change);
}

static void exec_create_network(const struct driver *driver, const char *state_dir,
                                driver_network_fn *done, void *ctx) {
    change_network(state_dir, true, done, ctx);
}

static void exec_destroy_network(const struct driver *driver, const char *state_dir,
                                 driver_network_fn *done, void *ctx) {
    change_network(state_dir, false, done, ctx);
}

const struct driver exec_driver = {
    .name = "exec",
    .isolates_files = true,
    .mounts_volumes = true,
    .confines_mounts = true,
    .default_user = "nobody",
    .fingerprint = exec_fingerprint,
    .start = exec_start,
    .recover = exec_recover,
    .stop = supervised_stop,
    .signal = supervised_signal,
    .measure = supervised_measure,
    .exec = supervised_exec,
    .find_supervisor = supervised_find_supervisor,
    .release = supervised_release,
    .create_network = exec_create_network,
    .destroy_network = exec_destroy_network,
};
