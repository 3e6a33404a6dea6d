#include "node/task/plugin/host/handle.h"

#include "base/file.h"
#include "node/task/plugin/schema.h"
#include "node/task/state.h"
#include "rpc/grpc/message.h"
#include "rpc/pack.h"

static Drv__Resources__Port *port_of(const struct port_request *assigned, const char *address) {
    Drv__Resources__Port *port = NEW(Drv__Resources__Port);
    drv__resources__port__init(port);
    port->label = assigned->label;
    port->value = (int32_t)assigned->value;
    port->host_ip = (char *)address;
    return port;
}

static Drv__Mount *mount_of(const struct task_mount *wanted) {
    Drv__Mount *mount = NEW(Drv__Mount);
    drv__mount__init(mount);
    mount->task_path = wanted->task_path;
    mount->host_path = wanted->host_path;
    mount->read_only = wanted->read_only;
    mount->propagation = (char *)propagation_names[wanted->propagation];
    return mount;
}

static void free_all(struct vec *parts) {
    VEC_EACH (void, part, parts)
        free(part);
    vec_clear(parts);
}

static void name_task(Drv__TaskConfig *task, const struct placement *at) {
    task->name = at->task->name;
    task->group_name = at->group->name;
    task->job_name = at->job->name;
    task->job_id = at->job->id;
    task->alloc_id = at->alloc->id;
    task->namespace_name = at->alloc->namespace;
    task->node_name = at->node->name;
    task->node_id = at->node->id;
}

Drv__Handle *handle_new(const struct task_config *config, const char *stdout_path,
                        const char *stderr_path) {
    const struct placement *at = config->placement;
    CLEANUP(free_all) struct vec ports = {0};
    CLEANUP(free_all) struct vec mounts = {0};
    VEC_EACH (const struct port_request, port, &at->alloc->ports)
        vec_push(&ports, port_of(port, at->address));
    VEC_EACH (const struct task_mount, mount, config->mounts)
        vec_push(&mounts, mount_of(mount));

    Drv__Resources__Allocated__Cpu cpu = DRV__RESOURCES__ALLOCATED__CPU__INIT;
    Drv__Resources__Allocated__Memory memory = DRV__RESOURCES__ALLOCATED__MEMORY__INIT;
    Drv__Resources__Allocated allocated = DRV__RESOURCES__ALLOCATED__INIT;
    Drv__Resources__Limits limits = DRV__RESOURCES__LIMITS__INIT;
    Drv__Resources resources = DRV__RESOURCES__INIT;
    limits.cpu_shares = cpu.mhz = config->resources->cpu_mhz;
    memory.mb = config->resources->memory_mb;
    limits.memory_bytes = memory.mb * (int64_t)MIB;
    allocated.cpu = &cpu;
    allocated.memory = &memory;
    resources.allocated = &allocated;
    resources.limits = &limits;
    resources.n_ports = ports.count;
    resources.ports = (Drv__Resources__Port **)ports.items;

    Drv__Network network = DRV__NETWORK__INIT;
    network.mode = DRV__NETWORK_MODE__GROUP;
    network.path = (char *)config->network;

    AUTO_FREE char *id = xasprintf("%s/%s/%.8s", at->alloc->id, at->task->name, config->run_id);
    AUTO_FREE Pb__Pair **env = pairs_from_map(config->env);
    Drv__TaskConfig task = DRV__TASK_CONFIG__INIT;
    name_task(&task, at);
    task.id = id;
    task.n_env = config->env->count;
    task.env = env;
    task.resources = &resources;
    task.n_mounts = mounts.count;
    task.mounts = (Drv__Mount **)mounts.items;
    task.user = (char *)config->user;
    task.alloc_dir = config->dir->root;
    task.stdout_path = (char *)stdout_path;
    task.stderr_path = (char *)stderr_path;
    task.network = *config->network ? &network : NULL;

    Drv__Handle handle = DRV__HANDLE__INIT;
    handle.version = 1;
    handle.config = &task;
    return pb_copy(&handle.base);
}

int handle_configure(Drv__Handle *handle, const Schema__Spec *spec, const json_t *config,
                     struct error *err) {
    json_auto_t *checked = schema_apply(spec, config, err);
    if (!checked)
        return error_wrap(err, "config");
    struct buf packed = {0};
    pack_opaque(&packed, checked);
    handle->config->msgpack_config = pb_bytes(buf_span(&packed)); /* the handle frees it */
    return 0;
}

const char *handle_cgroup(const Drv__Handle *handle) {
    const Drv__Resources *resources = handle->config->resources;
    return resources && resources->limits ? resources->limits->cgroup : "";
}

void handle_set_cgroup(Drv__Handle *handle, const char *folder) {
    char **cgroup = &handle->config->resources->limits->cgroup;
    if (*cgroup != protobuf_c_empty_string)
        free(*cgroup);
    *cgroup = xstrdup(folder);
}

int handle_save(const Drv__Handle *handle, const char *state_dir, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/handle", state_dir);
    AUTO_BUF struct buf packed = {0};
    pb_pack(&packed, &handle->base);
    if (state_make_run_folder(state_dir, err) < 0)
        return -1;
    return file_replace(path, buf_span(&packed), 0600, err);
}

Drv__Handle *handle_load(const char *state_dir, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/handle", state_dir);
    AUTO_BUF struct buf packed = {0};
    if (file_read(path, 2 * PLUGIN_MAX_MESSAGE_BYTES, &packed, err) < 0)
        return NULL;
    Drv__Handle *handle = drv__handle__unpack(NULL, packed.len, buf_span(&packed).data);
    if (handle && handle->config)
        return handle;
    grpc_message_free(handle);
    error_set(err, ERR_FAILED, "%s is damaged", path);
    return NULL;
}

char *network_override_describe(const Drv__NetworkOverride *network, struct error *err) {
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "The task's address is \"%s\"", network->address);
    for (size_t i = 0; i < network->n_ports; i++) {
        const Drv__NetworkOverride__Port *port = network->ports[i];
        if (port->value < 0 || port->value > UINT16_MAX) {
            error_set(err, ERR_PROTOCOL,
                      "the driver maps port \"%.64s\" to %d, which is out of range", port->label,
                      port->value);
            return NULL;
        }
        buf_printf(&text, ", port %s is %d", port->label, port->value);
    }
    return xstrdup(buf_text(&text));
}
