#include "node/alloc/volume_mounts.h"

#include "node/storage/csi/mounter.h"
#include "node/storage/volumes/volumes.h"

static bool has_host_volumes(const struct preparation *preparation) {
    VEC_EACH (const struct volume_request, request, &preparation->group->volumes)
        if (!volume_request_is_csi(request))
            return true;
    return false;
}

static void on_restored(void *ctx) {
    preparation_hook_done(ctx, NULL);
}

static void await_volumes(struct preparation *preparation) {
    volumes_when_restored(preparation->volumes, on_restored, preparation);
}

/* A host volume is free once the allocation has finished. */
const struct preparation_hooks volume_hooks = {has_host_volumes, .prepare = await_volumes};

/* The path on the host, to free. The only part that depends on a volume's type. */
static char *locate(const struct preparation *preparation, const struct volume_request *request,
                    bool *read_only, struct error *err) {
    AUTO_FREE char *name = volume_request_source(request, preparation->alloc->index);
    if (!volume_request_is_csi(request))
        return volumes_acquire(preparation->volumes, preparation->alloc, name, read_only, err);
    char *path = mounter_path(preparation->csi, preparation->alloc, name);
    if (!path)
        error_set(err, ERR_NOT_FOUND, "CSI volume \"%s\" is not published", name);
    return path;
}

int mounts_check(const struct preparation *preparation, struct error *err) {
    CLEANUP(strings_clear) struct strings missing = {0};
    AUTO_FREE char *cause = NULL;
    VEC_EACH (const struct volume_request, request, &preparation->group->volumes) {
        bool read_only;
        AUTO_FREE char *path = locate(preparation, request, &read_only, err);
        AUTO_FREE char *name = volume_request_source(request, preparation->alloc->index);
        if (path || strings_contain(&missing, name))
            continue;
        strings_add(&missing, name);
        if (!cause)
            cause = xstrdup(err->message);
    }
    if (!missing.count)
        return 0;
    AUTO_FREE char *names = strings_join(&missing, ", ");
    return error_set(err, ERR_NOT_FOUND, "missing host volumes: %s (%s)", names, cause);
}

static int add_mount(struct vec *mounts, const struct preparation *preparation,
                     const struct volume_mount *wanted, struct error *err) {
    const struct volume_request *request = group_volume(preparation->group, wanted->alias);
    if (!request)
        return error_set(err, ERR_INVALID, "the group has no volume \"%.128s\"", wanted->alias);
    enum propagation propagation;
    AUTO_FREE char *destination = mount_destination_clean(wanted->destination, err);
    if (!destination || propagation_parse(wanted->propagation, &propagation, err) < 0)
        return -1;
    bool read_only = false;
    AUTO_FREE char *path = locate(preparation, request, &read_only, err);
    if (!path)
        return -1;
    const struct task_mount mount = {
        .host_path = path,
        .task_path = destination,
        .read_only = read_only || request->read_only || wanted->read_only,
        .propagation = propagation,
    };
    return mounts_add(mounts, &mount, err);
}

int mounts_plan(struct vec *mounts, const struct preparation *preparation,
                const struct task_env *env, struct error *err) {
    if (mounts_check(preparation, err) < 0)
        return -1;
    VEC_EACH (const struct volume_mount, wanted, &env->mounts)
        if (add_mount(mounts, preparation, wanted, err) < 0)
            return error_wrap(err, "volume_mount");
    mounts_sort(mounts);
    return 0;
}
