#include "node/storage/csi/plugin.h"

#include <dirent.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "model/check.h"
#include "node/storage/csi/mounter.h"
#include "node/task/mounts.h"
#include "node/task/user.h"

/* With the prober's limit on each plugin's description, this many fit in the node's description. */
#define MAX_PLUGIN_TASKS 32
#define SOCKET_NAME "csi.sock"

static const char *const kind_folders[] = {
    [CSI_MONOLITH] = "monolith", [CSI_CONTROLLER] = "controller", [CSI_NODE] = "node"};

static void report(void *ctx) {
    const struct csi *csi = ctx;
    csi->on_node_change(csi->ctx);
}

static void on_change(void *ctx) {
    struct csi_task *plugin = ctx;
    defer(&plugin->csi->report, report, plugin->csi);
    if (plugin->prober.instance->healthy)
        mounter_retry(plugin->csi, plugin->spec->id);
}

static void on_timeout(void *ctx) {
    const struct csi_task *plugin = ctx;
    plugin->on_overdue(plugin->ctx);
}

/* A group may have several plugins, and each needs a socket. */
static char *socket_dir(const struct csi *csi, const struct placement *at) {
    size_t earlier = 0;
    VEC_EACH (const struct task, task, &at->group->tasks) {
        if (task == at->task)
            break;
        earlier += task->csi_plugin != NULL;
    }
    return earlier ? xasprintf("%s/plugins/%s.%zu", csi->root, at->alloc->id, earlier)
                   : xasprintf("%s/plugins/%s", csi->root, at->alloc->id);
}

struct csi_task *csi_task_open(struct csi *csi, const struct placement *placement,
                               callback_fn *on_overdue, void *ctx) {
    const struct csi_plugin *spec = placement->task->csi_plugin;
    AUTO_FREE char *name = csi_folder_name(spec->id);
    struct error err;
    struct csi_task *plugin = NEW(struct csi_task);
    *plugin = (struct csi_task){
        .csi = csi,
        .spec = spec,
        .placement = placement,
        .socket_dir = socket_dir(csi, placement),
        .folder = xasprintf("%s/%s", kind_folders[spec->kind], name),
        .is_listed = csi->plugins.count < MAX_PLUGIN_TASKS &&
                     check_name("plugin ID", spec->id, "/", &err) == 0,
        .on_overdue = on_overdue,
        .ctx = ctx,
    };
    AUTO_FREE char *socket = xasprintf("%s/" SOCKET_NAME, plugin->socket_dir);
    prober_init(&plugin->prober, spec, placement->alloc->id, socket, on_change, on_timeout, plugin);
    if (plugin->is_listed) {
        vec_push(&csi->plugins, plugin);
        vec_push(&csi->node->csi_instances, plugin->prober.instance);
        on_change(plugin);
    }
    return plugin;
}

/* Never goes into a folder, where the plugin may have left a mount. */
static void remove_socket_dir(void *path) {
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    rmdir(path);
}

void csi_task_close(struct csi_task *plugin, bool remove_folder) {
    if (!plugin)
        return;
    struct csi *csi = plugin->csi;
    if (plugin->is_listed) {
        vec_remove(&csi->plugins, plugin);
        vec_remove(&csi->node->csi_instances, plugin->prober.instance);
        defer(&csi->report, report, csi);
    }
    prober_deinit(&plugin->prober);
    if (remove_folder)
        loop_work(remove_socket_dir, free, TAKE(plugin->socket_dir));
    free(plugin->socket_dir);
    free(plugin->folder);
    free(plugin);
}

int csi_task_make_folders(const struct csi_task *plugin, const char *user_name, struct error *err) {
    if (check_name("csi_plugin: id", plugin->spec->id, "/", err) < 0)
        return -1;
    if (!plugin->is_listed)
        return error_set(err, ERR_FULL, "a node runs at most %d CSI plugins", MAX_PLUGIN_TASKS);
    CLEANUP(user_clear) struct user user = {0};
    if (user_find(user_name ?: "", &user, err) < 0)
        return -1;
    if (user.uid != geteuid() && !plugin->placement->isolates_files)
        return error_set(err, ERR_INVALID,
                         "a CSI plugin without file isolation must run as the agent's user, not as "
                         "\"%s\": no other can reach its socket",
                         user.name);
    if (directory_make(plugin->socket_dir, 0700, err) < 0 ||
        user_hand_over(plugin->socket_dir, &user, err) < 0)
        return -1;
    unlink(plugin->prober.socket); /* or the next run could not bind it */
    AUTO_FREE char *volumes = xasprintf("%s/%s", plugin->csi->root, plugin->folder);
    return plugin->spec->kind == CSI_CONTROLLER ? 0 : directory_make(volumes, 0700, err);
}

/* A path that is too long to bind is reached from the task's folder, where a task starts. */
static char *host_endpoint(const struct csi_task *plugin) {
    const char *socket = plugin->prober.socket;
    if (strlen(socket) < sizeof(((struct sockaddr_un *)NULL)->sun_path))
        return xasprintf("unix://%s", socket);
    return xasprintf("unix:///proc/self/cwd/../../../client/csi%s",
                     socket + strlen(plugin->csi->root));
}

static int add_mount(struct vec *mounts, const char *host_path, const char *task_path,
                     enum propagation propagation, struct error *err) {
    AUTO_FREE char *destination = mount_destination_clean(task_path, err);
    const struct task_mount mount = {(char *)host_path, destination, .propagation = propagation};
    if (!destination || mounts_add(mounts, &mount, err) < 0)
        return error_wrap(err, "csi_plugin");
    return 0;
}

static int add_mounts(const struct csi_task *plugin, const struct driver *driver,
                      struct vec *mounts, struct error *err) {
    const struct csi_plugin *spec = plugin->spec;
    if (add_mount(mounts, plugin->socket_dir, spec->mount_dir, PROPAGATION_PRIVATE, err) < 0)
        return -1;
    if (spec->kind == CSI_CONTROLLER)
        return 0;
    if (driver->confines_mounts)
        return error_set(err, ERR_UNSUPPORTED,
                         "driver \"%s\" cannot run a CSI %s plugin: what its tasks mount does not "
                         "propagate to the host",
                         driver->name, kind_folders[spec->kind]);
    AUTO_FREE char *volumes = xasprintf("%s/%s", plugin->csi->root, plugin->folder);
    if (add_mount(mounts, volumes, spec->staging_dir, PROPAGATION_BIDIRECTIONAL, err) < 0)
        return -1;
    return add_mount(mounts, "/dev", "/dev", PROPAGATION_PRIVATE, err);
}

int csi_task_plan(const struct csi_task *plugin, const struct driver *driver,
                  struct string_map *variables, struct vec *mounts, struct error *err) {
    AUTO_FREE char *endpoint = driver->isolates_files
                                   ? xasprintf("unix://%s/" SOCKET_NAME, plugin->spec->mount_dir)
                                   : host_endpoint(plugin);
    string_map_set(variables, "CSI_ENDPOINT", endpoint);
    return driver->isolates_files ? add_mounts(plugin, driver, mounts, err) : 0;
}

static const struct csi_task *find(const struct csi *csi, const char *plugin_id,
                                   enum csi_plugin_kind kind, const char *folder,
                                   struct error *err) {
    const char *obstacle = "is not running on the node", *detail = "";
    VEC_EACH (const struct csi_task, plugin, &csi->plugins) {
        if (!text_equal(plugin->spec->id, plugin_id) ||
            (plugin->spec->kind != kind && plugin->spec->kind != CSI_MONOLITH))
            continue;
        if (!plugin->prober.instance->healthy) {
            obstacle = "is not healthy: ";
            detail = plugin->prober.instance->description;
        } else if (folder && plugin->placement->isolates_files &&
                   !text_equal(folder, plugin->folder)) {
            obstacle = "has changed its type, and cannot see the mounts in ";
            detail = folder;
        } else {
            return plugin;
        }
    }
    error_set(err, ERR_UNAVAILABLE, "%s plugin \"%.128s\" %s%s", kind_folders[kind], plugin_id,
              obstacle, detail);
    return NULL;
}

const struct csi_task *csi_find_controller(const struct csi *csi, const char *plugin_id,
                                           struct error *err) {
    return find(csi, plugin_id, CSI_CONTROLLER, NULL, err);
}

const struct csi_task *csi_find_node_plugin(const struct csi *csi, const char *plugin_id,
                                            const char *folder, struct error *err) {
    return find(csi, plugin_id, CSI_NODE, folder, err);
}

char *csi_task_path(const struct csi_task *plugin, const char *folder, const char *path) {
    return plugin->placement->isolates_files
               ? xasprintf("%s/%s", plugin->spec->staging_dir, path)
               : xasprintf("%s/%s/%s", plugin->csi->root, folder, path);
}
