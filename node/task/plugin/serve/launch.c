/* From the protocol's TaskConfig to a run of the driver. */
#include <libgen.h>
#include <openssl/sha.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "node/task/env.h"
#include "node/task/mounts.h"
#include "node/task/plugin/serve/private.h"
#include "rpc/pack.h"

#define RUN_ID_BYTES 16

/* What a task_config points to. */
struct plan {
    char *run_id, *state_dir, *data_dir;
    struct task_dir dir;
    struct string_map env;
    json_t *settings;
    struct vec mounts;
};

static void plan_deinit(struct plan *plan) {
    free(plan->run_id);
    free(plan->state_dir);
    free(plan->data_dir);
    task_dir_deinit(&plan->dir);
    string_map_clear(&plan->env);
    json_decref(plan->settings);
    mounts_clear(&plan->mounts);
}

static char *parent_of(const char *path) {
    AUTO_FREE char *copy = xstrdup(path);
    return xstrdup(dirname(copy));
}

/* The state lies beside the allocation's folder, because Nomad shows what is in there to the job's
 * readers. It is named by a digest, because an ID has slashes and may be long. */
static bool locate(struct plan *plan, const Drv__TaskConfig *config, struct error *err) {
    if (!*config->id || *config->alloc_dir != '/') {
        error_set(err, ERR_INVALID, "a task needs an id and an absolute alloc_dir");
        return false;
    }
    AUTO_FREE char *allocs = parent_of(config->alloc_dir);
    AUTO_FREE char *identity = xasprintf("%s//%s", config->alloc_dir, config->id);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const uint8_t *)identity, strlen(identity), digest))
        abort(); /* out of memory */
    AUTO_BUF struct buf hex = {0};
    for (size_t i = 0; i < RUN_ID_BYTES; i++)
        buf_printf(&hex, "%02x", digest[i]);
    plan->run_id = xstrdup(buf_text(&hex));
    plan->state_dir = xasprintf("%s/.orch-%s", allocs, plan->run_id);
    plan->data_dir = text_ends_with(allocs, "/alloc") ? parent_of(allocs) : xstrdup(allocs);
    return true;
}

static int plan_folders(struct plan *plan, const Drv__TaskConfig *config, struct error *err) {
    const char *name = config->name;
    if (!task_dir_is_name(name))
        return error_set(err, ERR_INVALID, "\"%s\" is not a name for a task", name);
    task_dir_init(&plan->dir, config->alloc_dir, name);
    /* Nomad lets tasks write where these lie, and a link would bind a folder of the host. */
    const char *bound[] = {plan->dir.logs, plan->dir.local, plan->dir.secrets};
    struct stat status;
    for (size_t i = 0; served.driver->isolates_files && i < ARRAY_SIZE(bound); i++)
        if (lstat(bound[i], &status) < 0 || !S_ISDIR(status.st_mode))
            return error_set(err, ERR_INVALID, "%s is not a folder", bound[i]);
    return 0;
}

static int plan_mounts(struct vec *mounts, const Drv__TaskConfig *config, struct error *err) {
    if (config->n_mounts && !served.driver->mounts_volumes)
        return error_set(err, ERR_INVALID, "%s cannot mount volumes", served.driver->name);
    for (size_t i = 0; i < config->n_mounts; i++) {
        const Drv__Mount *wanted = config->mounts[i];
        if (*wanted->host_path != '/')
            return error_set(err, ERR_INVALID, "mount: \"%s\" is not absolute", wanted->host_path);
        AUTO_FREE char *destination = mount_destination_clean(wanted->task_path, err);
        struct task_mount mount = {wanted->host_path, destination, .read_only = wanted->read_only};
        if (!destination || propagation_parse(wanted->propagation, &mount.propagation, err) < 0 ||
            mounts_add(mounts, &mount, err) < 0)
            return error_wrap(err, "mount");
    }
    mounts_sort(mounts);
    return 0;
}

static const char *network_of(const Drv__TaskConfig *config) {
    return config->network ? config->network->path : "";
}

static int check_network(const Drv__TaskConfig *config, struct error *err) {
    if (*network_of(config) && !served.driver->create_network)
        return error_set(err, ERR_INVALID, "%s runs tasks only on the host's network",
                         served.driver->name);
    if (config->network && config->network->mode != DRV__NETWORK_MODE__HOST &&
        *network_of(config) != '/')
        return error_set(err, ERR_INVALID, "the network has no absolute path");
    for (size_t i = 0; config->resources && i < config->resources->n_ports; i++) {
        const Drv__Resources__Port *port = config->resources->ports[i];
        /* A `to` of -1 stands for the port's own number. */
        if (port->value < 0 || port->to < -1 || MAX(port->value, port->to) > UINT16_MAX)
            return error_set(err, ERR_INVALID, "port \"%s\" is out of range", port->label);
    }
    return 0;
}

static int read_resources(struct resources *resources, const Drv__Resources *given,
                          struct error *err) {
    const Drv__Resources__Allocated *allocated = given ? given->allocated : NULL;
    if (given && given->limits) {
        resources->cpu_mhz = given->limits->cpu_shares;
        resources->memory_mb = given->limits->memory_bytes / (int64_t)MIB;
    }
    if (allocated && allocated->cpu)
        resources->cpu_mhz = allocated->cpu->mhz;
    if (allocated && allocated->memory)
        resources->memory_mb = allocated->memory->mb;
    if (resources->memory_mb < 0 || resources->memory_mb > INT32_MAX)
        return error_set(err, ERR_INVALID, "resources: memory is out of range");
    return 0;
}

static int plan_process(struct plan *plan, const Drv__TaskConfig *config, struct error *err) {
    /* Nomad expects an image to bring one. */
    string_map_set(&plan->env, "PATH", DEFAULT_PATH);
    pairs_to_map(config->env, config->n_env, &plan->env);
    plan->settings = unpack_whole(pb_span(config->msgpack_config), PLUGIN_MAX_MESSAGE_BYTES, err);
    return plan->settings ? 0 : error_wrap(err, "config");
}

static int check_can_start(const struct plan *plan, struct error *err) {
    struct stat status;
    if (!served.health.healthy)
        return error_set(err, ERR_UNAVAILABLE, "%s cannot run tasks: %s", served.driver->name,
                         served.health.description);
    if (lstat(plan->state_dir, &status) == 0)
        return error_set(err, ERR_CONFLICT, "a task with this id has been started already");
    return 0;
}

struct driver_task *launch_start(const Drv__TaskConfig *config, struct error *err) {
    CLEANUP(plan_deinit) struct plan plan = {0};
    struct resources resources = {0};
    if (!locate(&plan, config, err) || check_can_start(&plan, err) < 0 ||
        plan_folders(&plan, config, err) < 0 || plan_mounts(&plan.mounts, config, err) < 0 ||
        check_network(config, err) < 0 || read_resources(&resources, config->resources, err) < 0 ||
        plan_process(&plan, config, err) < 0)
        return NULL;
    const struct task_config wanted = {
        .run_id = plan.run_id,
        .state_dir = plan.state_dir,
        .dir = &plan.dir,
        .stdout_path = config->stdout_path,
        .stderr_path = config->stderr_path,
        .logs = DEFAULT_LOG_LIMITS, /* for a host that gives no FIFOs */
        .user = *config->user ? config->user : served.driver->default_user,
        .env = &plan.env,
        .config = plan.settings,
        .resources = &resources,
        .mounts = &plan.mounts,
        .network = network_of(config),
    };
    served.config.data_dir = plan.data_dir; /* which the driver hides from the task */
    struct driver_task *run = served.driver->start(served.driver, &wanted, err);
    served.config.data_dir = "";
    return run;
}

struct driver_task *launch_recover(const Drv__TaskConfig *config, struct error *err) {
    CLEANUP(plan_deinit) struct plan plan = {0};
    struct stat status;
    if (!locate(&plan, config, err))
        return NULL;
    if (lstat(plan.state_dir, &status) < 0)
        error_errno(err, "find the state of task %s", config->id);
    else if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        error_set(err, ERR_DENIED, "%s is not a folder of the plugin's user", plan.state_dir);
    else
        return served.driver->recover(served.driver, plan.state_dir, err);
    return NULL;
}

Drv__NetworkOverride *launch_network_override(const Drv__TaskConfig *config) {
    size_t count = config->resources ? config->resources->n_ports : 0;
    if (!count)
        return NULL;
    Drv__NetworkOverride *override = xcalloc(
        1, sizeof(*override) + count * (sizeof(void *) + sizeof(Drv__NetworkOverride__Port)));
    drv__network_override__init(override);
    override->n_ports = count;
    override->ports = (Drv__NetworkOverride__Port **)(override + 1);
    Drv__NetworkOverride__Port *ports = (Drv__NetworkOverride__Port *)(override->ports + count);
    for (size_t i = 0; i < count; i++) {
        const Drv__Resources__Port *given = config->resources->ports[i];
        drv__network_override__port__init(&ports[i]);
        ports[i].label = given->label;
        ports[i].value = given->to > 0 ? given->to : given->value;
        override->ports[i] = &ports[i];
    }
    if (!*network_of(config))
        override->address = config->resources->ports[0]->host_ip;
    return override;
}
